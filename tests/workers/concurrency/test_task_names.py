"""The names of an agent's tasks are stored in its journal, so they must not depend on names inside Layby."""

import asyncio
import zlib

from layby.control.ownership.owned_run import OwnedRun
from layby.workers.concurrency import user_code
from tests.support.inline import work


def stored_task_names(app, agent):
    run = agent.start()
    work(app)
    run.result(timeout=0)
    deployment = app._deployment()
    owned = OwnedRun(deployment, deployment.coordinator.get([run.id])[0])
    owned.load()
    return {note.branch.partition(".")[2] for note in owned.history.branches.called.values()}


def first_task_of(function):
    return f"{zlib.crc32(function.encode()) & 0xFFFF:x}-1"


def test_a_task_is_named_after_the_users_function_or_the_public_method_that_it_runs(app):
    @app.agent(lane="main")
    def child(ctx):
        return None

    @app.agent(lane="main")
    async def parent(ctx):
        async def research():
            await ctx.step("search", str)

        await asyncio.gather(research(), ctx.call(child))

    assert stored_task_names(app, parent) >= {first_task_of("research"), first_task_of("ctx.call")}


def test_a_task_that_runs_any_other_function_of_laybys_is_named_layby(app):
    @app.agent(lane="main")
    async def agent(ctx):
        async def research():
            await ctx.step("search", str)

        await asyncio.gather(user_code.awaited(research()))

    assert stored_task_names(app, agent) == {first_task_of("layby")}
