"""compose.yaml and the Dockerfile, as far as they can be tested without a container engine."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.helm.containers import Container, Network
from tests.support.fleet import ROOT
from tests.support.servers import program
from tests.support.waiting import until

PORTS = {"redis": [6379], "s3": [8333], "dashboard": [8000], "worker": []}


def compose_config(home, **env):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env={"HOME": home, **env}, capture_output=True, text=True)


@pytest.fixture
def up(tmp_path, embedded):
    done = compose_config(tmp_path, LAYBY_DASHBOARD_TOKEN="chosen")
    assert (done.returncode, done.stderr) == (0, "")
    services, network, running = json.loads(done.stdout)["services"], Network(), {}

    def start(name, number):
        service, volumes = services[name], services[name].get("volumes", ())
        container = Container(
            name,
            [*(service.get("entrypoint") or ()), *service["command"]],
            service.get("environment", {}),
            tmp_path / f"{name}{number}",
            network,
            mounts=[*service.get("tmpfs", ()), *(each["target"] for each in volumes if each["type"] == "volume")],
            ports=PORTS[name],
            workdir=next((Path(each["source"]) for each in volumes if each["target"] == "/app"), None),
        )
        embedded.workers.append(container)
        return container

    def is_healthy(name, number):
        if (name, number) not in running or running[name, number].process.poll() is not None:
            # SeaweedFS can keep two workers that race to publish their agents waiting until one gives up.
            assert (name, number) not in running or services[name]["restart"] == "unless-stopped"
            running[name, number] = start(name, number)
        container = running[name, number]
        check = services[name].get("healthcheck", {"test": ["CMD", "true"]})["test"][1:]
        if check[0] == "wget":
            return container.answers(8333, check[-1].partition(":8333")[2])
        return container.succeeds(check)

    def up(*names):
        counts = {name: services[name].get("deploy", {}).get("replicas", 1) for name in names}
        wanted = [(name, number) for name in names for number in range(counts[name])]
        until(lambda: sum(is_healthy(*each) for each in wanted) == len(wanted), timeout=90)
        return [running[each] for each in wanted]

    return up


def test_the_services_of_the_compose_file_run_the_example_together(up, embedded):
    up("redis", "s3")
    *_, dashboard = up("worker", "dashboard")

    started = embedded.json("start", "write", "--input", '{"text": "a", "seconds": 0}', "--wait", env=dashboard.env)
    assert embedded.json("show", started["runs"][0]["id"], env=dashboard.env)["result"] == "edit(draft(outline(a)))"
    assert len(embedded.json("status", env=dashboard.env)["workers"]) == 2
    until(lambda: dashboard.answers(8000, "/healthz"))
    assert 'lane="writing"' in dashboard.get(8000, "/metrics", {"Authorization": "Bearer chosen"})


def test_the_compose_file_has_no_token_that_everyone_knows(tmp_path):
    done = compose_config(tmp_path)
    assert done.returncode != 0
    assert "choose a token" in done.stderr


def test_the_files_that_reach_an_image_build_the_whole_package(tmp_path):
    context = tmp_path / "context"
    context.mkdir()
    for name in (line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, context / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, context)
    build = [sys.executable, "-m", "build", "--no-isolation", "--wheel"]
    subprocess.run(build, cwd=context, check=True, capture_output=True)

    [built] = context.glob("dist/*.whl")
    with zipfile.ZipFile(built) as wheel:
        names = set(wheel.namelist())
        metadata = wheel.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert {f"layby/{each.name}/__init__.py" for each in (ROOT / "layby").iterdir() if each.is_symlink()} <= names
    assert "ARG EXTRAS=dashboard\n" in (ROOT / "Dockerfile").read_text()
    assert "Provides-Extra: dashboard\n" in metadata
