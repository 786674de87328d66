import os
import subprocess
import sys

import pytest

from tests.support.fleet import ROOT
from tests.support.servers import program

RELEASE = "0eeff4b"
# `tests` is left out, so that both releases run today's test agents and write the same ledger.
_FOLDERS = ("layby", "checkpoints", "broker_config", "control", "workers", "docs")


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    archive = subprocess.run([program("git"), "archive", RELEASE, *_FOLDERS], cwd=ROOT, capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"The commit {RELEASE} is missing: git fetch --unshallow"
        )
    folder = tmp_path_factory.mktemp("released")
    subprocess.run([program("tar"), "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


class Release:
    """Runs the last release's commands and workers in a fleet."""

    # With -P, the fleet starts a new interpreter, and does not fork one that has imported today's code.
    _PYTHON = (sys.executable, "-P")

    def __init__(self, fleet, source):
        self._fleet = fleet
        self._env = {"PYTHONPATH": f"{source}{os.pathsep}{os.environ['PYTHONPATH']}"}

    def python(self, *arguments, **choices):
        return self._fleet.run(*self._PYTHON, *arguments, env=self._env, **choices)

    def cli(self, *arguments, **choices):
        return self.python("-m", "layby", *arguments, **choices)

    def start_worker(self, **choices):
        command = [*self._PYTHON, "-m", "celery", "-A", f"{self._fleet.module}:celery", "worker", "--without-mingle"]
        return self._fleet.start_worker(command=command, env=self._env, **choices)


@pytest.fixture
def release(released_source):
    return lambda fleet: Release(fleet, released_source)
