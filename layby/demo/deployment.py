"""A temporary deployment for one demo, and its worker processes. All of it is removed when the demo ends."""

from __future__ import annotations

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

from layby.broker_config.settings import Settings, without_secrets
from layby.cli.output import progress
from layby.demo.cleanup import PREFIX
from layby.errors import LaybyError

SLOTS = 8


class DemoDeployment:
    """Entering it points this process's environment at the demo's deployment."""

    def __init__(self) -> None:
        named = Settings.load()
        name = PREFIX + secrets.token_hex(6)
        self.folder = Path(tempfile.gettempdir(), name)
        self.workers: dict[str, subprocess.Popen[bytes]] = {}
        self._settings = {"LAYBY_HOME": str(self.folder), "LAYBY_WORKER_TIMEOUT": ""}
        self._settings |= dict.fromkeys(("LAYBY_BROKER_URL", "LAYBY_STORE_URL", "LAYBY_NAMESPACE"), "")
        places = []
        if named.coordinator_url:
            # The demo never uses RabbitMQ, where a queue called "review" may belong to a real deployment.
            broker = named.broker_url if named.broker_url.startswith("redis") else named.coordinator_url
            self._settings |= {"LAYBY_BROKER_URL": broker, "LAYBY_NAMESPACE": name}
            places.append(f"the namespace {name} of {without_secrets(broker)}")
        if named.coordinator_url or named.store_url.startswith("s3://"):
            self._settings["LAYBY_STORE_URL"] = f"{named.store_url.rstrip('/')}/{name}"
            places.append(self._settings["LAYBY_STORE_URL"])
        self.description = " and ".join(places) or "a temporary folder, with no server"

    def __enter__(self) -> Self:
        for variable in [variable for variable in os.environ if variable.startswith("CELERY_")]:
            del os.environ[variable]
        os.environ.update(self._settings)
        pipe_read, self._pipe_write = os.pipe()
        # In sessions of their own, the cleanup process and the workers get no signal that is meant for the demo.
        self._cleanup = subprocess.Popen(_module("cleanup", str(self.folder)), stdin=pipe_read, start_new_session=True)
        os.close(pipe_read)
        self.folder.mkdir(mode=0o700)
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_workers()
        os.close(self._pipe_write)
        with progress() as show:
            if sys.stderr.isatty():
                show("Removing the demo's state")
            self._cleanup.wait()

    def start_worker(self, name: str, agents: str = "layby.demo.agents") -> None:
        with (self.folder / f"{name}.log").open("wb") as log:
            self.workers[name] = subprocess.Popen(
                _module("worker", agents, "--name", name, "--concurrency", str(SLOTS)),
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[self._pipe_write],
                start_new_session=True,
            )

    def kill_workers(self) -> None:
        for worker in self.workers.values():
            worker.kill()
        while self.workers:
            self.workers.popitem()[1].communicate()

    def require_workers_alive(self) -> None:
        for name, worker in self.workers.items():
            if worker.poll() is not None:
                log = (self.folder / f"{name}.log").read_text(errors="replace")[-2000:]
                raise LaybyError(f"The demo's {name} ended with exit code {worker.returncode}. Its log ends:\n{log}")


def _module(name: str, *arguments: str) -> list[str]:
    # With -P, files in the working directory cannot shadow modules.
    return [sys.executable, "-P", "-m", f"layby.demo.{name}", *arguments]
