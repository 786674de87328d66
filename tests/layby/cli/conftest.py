import json
import sys
from dataclasses import dataclass

import pytest

from layby.cli.main import main
from layby.control.log import catalog
from layby.control.state import rebuild


@dataclass
class Outcome:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def layby(monkeypatch, capsys):
    """Runs a command in this process. An exception that would have been a traceback fails the test."""

    def run(*arguments, exit_code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["layby", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        outcome = Outcome(*capsys.readouterr())
        assert (ended.value.code or 0) == exit_code, outcome
        return outcome

    return run


@pytest.fixture
def published(embedded):
    """The typed agents, known to the deployment as if a worker had booted and gone."""
    agents, deployment = embedded.load("tests.support.agents.typed"), embedded.deployment()
    known = [agent.info for agent in (agents.review, agents.scale, agents.echo)]
    catalog.publish(deployment, rebuild.ready(deployment), known, replace=True)
    return agents


@pytest.fixture
def stored(tmp_path):
    return lambda: {path: path.read_bytes() for path in (tmp_path / "home" / "store").rglob("*") if path.is_file()}
