"""pydantic-ai's own suite. test_pydantic_ai.py runs this file, so that collecting tests need not import the library."""

import asyncio
import re
import shutil

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from layby import Layby
from layby.control.ownership import takeover
from layby.control.state import rebuild
from layby.integrations.pydantic_ai import LaybyDurability
from tests.layby.integrations.framework_runs import steps_of
from tests.support.inline import work
from tests.support.waiting import until


def take_back_from_lost_worker(deployment):
    """A truncated journal still names its owner, and no worker runs here to declare that owner lost."""
    rebuild.ready(deployment)
    takeover.orphan(deployment, deployment.coordinator.find("owner", "inline"))
    takeover.recover_orphans(deployment)


class Engine:
    """Recovers a run in a new deployment, from a copy of the store that is truncated after a checkpoint."""

    name = "Layby"

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.homes = folder, monkeypatch, 0

    def durability(self):
        return LaybyDurability()

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await asyncio.to_thread(self.execute, self.folder / "home0", start=True)

    async def recover(self, run, *, after=None):
        self.homes += 1
        home = self.folder / f"home{self.homes}"
        shutil.copytree(self.folder / "home0/store", home / "store")
        left = len(run.units) + len(run.failed) if after is None else after
        for path in sorted((home / "store/journals").rglob("*.json")):
            if left <= 0:
                path.unlink()
            else:
                left -= len(re.findall(rb'"type": ?"step"', path.read_bytes()))
        assert left == 0
        return await asyncio.to_thread(self.execute, home, start=False)

    def execute(self, home, start):
        self.monkeypatch.setenv("LAYBY_HOME", str(home))
        app, outputs = Layby(), []

        @app.agent(lane="main")
        async def cell(ctx) -> None:
            try:
                outputs.append((await self.agent.run(self.prompt)).output)
            except Exception as error:
                outputs.append(error)

        if start:
            cell.options(run_id="cell").start()
        else:
            take_back_from_lost_worker(app._deployment())
        run = app.get_run("cell")
        status = until(
            lambda: work(app) or (run.status().state not in ("queued", "running", "waiting") and run.status())
        )
        assert status.state == "completed", status
        steps = steps_of(app, "cell")
        units = [step.name for step in steps if not step.error]
        return EngineRun("cell", outputs[-1], units, failed=[step.name for step in steps if step.error])


class TestLayby(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, tmp_path, monkeypatch):
        return Engine(tmp_path, monkeypatch)
