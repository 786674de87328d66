import os
import re
import socket
import sys

import httpx
import pytest

from tests.support.fleet import LAYBY, Worker
from tests.support.waiting import PATIENCE, until

WITHOUT_THE_EXTRA = "import sys; sys.modules['fastapi'] = None; from layby.cli.main import main; main()"


@pytest.fixture
def start(embedded):
    def start(*arguments, **settings):
        process = Worker("dashboard", [*LAYBY, *arguments], embedded.folder, {**os.environ, **settings})
        embedded.workers.append(process)
        found = until(lambda: process.process.poll() is not None or re.search(r"http://\S+", process.log()))
        assert found is not True, process.log()
        return process, httpx.Client(base_url=found[0], timeout=PATIENCE, trust_env=False)

    return start


def test_the_dashboard_listens_on_loopback_and_takes_its_token_from_the_environment(start):
    process, client = start("dashboard", "--port", "0", LAYBY_DASHBOARD_TOKEN="secret\n")

    with client:
        assert client.base_url.host == "127.0.0.1"
        assert client.get("/metrics").status_code == 401
        assert "layby_up 1" in client.get("/metrics", headers={"Authorization": "Bearer secret"}).text
    process.stop()
    assert "secret" not in process.log()


def test_without_a_token_the_dashboard_listens_only_on_loopback(embedded):
    refused = embedded.cli("dashboard", "--host", "0.0.0.0", env={"LAYBY_DASHBOARD_TOKEN": " "}, exit_code=2)

    assert "LAYBY_DASHBOARD_TOKEN" in refused.stderr


def test_a_port_that_is_taken_is_named(embedded):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in embedded.cli("dashboard", "--port", port, exit_code=1).stderr


def test_only_the_dashboard_needs_the_extra(embedded):
    embedded.run(sys.executable, "-c", WITHOUT_THE_EXTRA, "status")

    for command in (["dashboard"], ["demo", "--dashboard"]):
        said = embedded.run(sys.executable, "-c", WITHOUT_THE_EXTRA, *command, exit_code=1).stderr
        assert said.endswith("pip install '.[dashboard]'\n")


def test_the_demo_keeps_runs_going_behind_a_dashboard_and_leaves_no_files(start, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    process, client = start("demo", "--dashboard", TMPDIR=str(scratch))

    with client:
        until(lambda: client.get("/api/runs?agent=ingest&state=completed").json().get("runs"))
        assert client.post("/api/lanes/review/pause").json()["lanes"][0]["holds"]
    process.stop()

    assert list(scratch.iterdir()) == []
    assert "Traceback" not in process.log()
