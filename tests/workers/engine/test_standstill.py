"""A replay that is only slow goes on. One that is stuck soon blocks its run, and parks at once for a pause."""

import asyncio
import threading
import time

import pytest

from layby import Layby
from layby.workers.engine import standstill
from layby.workers.engine.environment import Environment
from layby.workers.process.monitor import RunMonitor
from layby.workers.runner import Runner
from tests.support.inline import claim, pause, work
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def block_only_on_evidence(monkeypatch):
    """Without evidence of a change, a replay would wait longer than any test may take."""
    monkeypatch.setattr(standstill, "_PATIENCE_TO_BLOCK", 3600)
    monkeypatch.setattr(standstill, "_PATIENCE_TO_BLOCK_WITH_A_JOB", 3600)
    monkeypatch.setattr(standstill, "_PATIENCE_WITH_EVIDENCE", 0.2)
    monkeypatch.setattr(standstill, "_PATIENCE_TO_PARK", 0.1)


class Connection:
    async def __aenter__(self): ...

    async def __aexit__(self, *error):
        await asyncio.to_thread(time.sleep, 0.5)


async def leave_a_connection():
    async with Connection():
        pass


async def run_a_subprocess():
    await (await asyncio.create_subprocess_exec("sleep", "0.5")).wait()


async def wait_on_a_future():
    loop = asyncio.get_running_loop()
    threading.Timer(0.5, loop.call_soon_threadsafe, [(future := loop.create_future()).set_result, None]).start()
    await asyncio.wait([future])


async def read_a_generator():
    async def items():
        yield await asyncio.sleep(0.5)

    async for _ in items():
        pass


def resumed(app, agent):
    run = agent.start()
    work(app)
    run.signal("go")
    work(app)
    return run


@pytest.mark.parametrize("slow", [leave_a_connection, run_a_subprocess, wait_on_a_future, read_a_generator])
def test_a_branch_that_is_slow_before_its_step_does_not_block_the_run(app, slow):
    first_done = threading.Event()

    @app.agent(lane="main")
    async def agent(ctx):
        async def first():
            await slow()
            await ctx.step("first", int)
            first_done.set()

        await asyncio.gather(first(), ctx.step("second", first_done.wait, 30))
        await ctx.wait_for("go")

    assert resumed(app, agent).status().state == "completed"


def test_a_thread_that_is_slow_before_its_first_step_does_not_block_the_run(app):
    first_done = threading.Event()

    @app.agent(lane="main")
    def agent(ctx):
        def first():
            time.sleep(0.5)
            ctx.step("first", int)
            first_done.set()

        thread = threading.Thread(target=first)
        thread.start()
        ctx.step("second", first_done.wait, 30)
        thread.join()
        ctx.wait_for("go")

    assert resumed(app, agent).status().state == "completed"


def test_a_run_does_not_park_while_a_branch_waits_for_a_thread(app):
    sent = []

    @app.agent(lane="main")
    async def agent(ctx):
        async def ask():
            await leave_a_connection()
            await ctx.step("ask", sent.append, "question")

        await asyncio.gather(ask(), ctx.wait_for("answer"))

    run = agent.start()
    work(app)
    assert (run.status().state, sent) == ("waiting", ["question"])


def test_branches_that_get_a_semaphore_in_another_order_have_their_own_results(app):
    orders = iter([[0, 1, 2, 3], [3, 1, 2, 0]])

    @app.agent(lane="main")
    async def agent(ctx):
        slots = asyncio.Semaphore(1)

        async def branch(number):
            async with slots:
                return number, await ctx.step("negate", int.__neg__, number)

        results = await asyncio.gather(*map(branch, next(orders)))
        await ctx.wait_for("go")
        return sorted(results)

    assert resumed(app, agent).result(timeout=0) == [[0, 0], [1, -1], [2, -2], [3, -3]]


async def heartbeat():
    while True:
        await asyncio.sleep(60)


async def reader():
    await asyncio.get_running_loop().create_future()


async def consumer():
    await asyncio.Queue().get()


def deploy(helper, step="ask", prompt="old", asked=None):
    app = Layby()

    @app.agent(lane="main", name="agent")
    async def agent(ctx):
        task = asyncio.create_task(helper())
        try:
            if asked:
                asked.set()
                await asyncio.create_task(moved(ctx))
            await ctx.step(step, str, prompt)
            await ctx.wait_for("go")
        finally:
            task.cancel()

    async def moved(ctx):
        await ctx.step(step, str, prompt)

    return app, agent


@pytest.mark.parametrize("helper", [heartbeat, reader, consumer])
@pytest.mark.parametrize("change", [{"prompt": "new"}, {"step": "renamed"}])
def test_changed_code_blocks_although_a_helper_task_is_still_busy(helper, change):
    old, agent = deploy(helper)
    run = agent.start()
    work(old)
    run.signal("go")
    work(deploy(helper, **change)[0])
    assert (run.status().state, 'step "ask"' in run.status().reason) == ("blocked", True)


def test_a_replay_that_is_stuck_does_not_hold_up_a_drain():
    old, agent = deploy(reader)
    run = agent.start()
    work(old)
    run.signal("go")
    new, _ = deploy(reader, step="moved", asked=(asked := threading.Event()))
    env = Environment(new._deployment(), new._agents)
    runner = Runner(env, claim(new))
    with RunMonitor(env).monitoring(runner):
        threading.Thread(target=runner.run, daemon=True).start()
        assert asked.wait(30)
        pause(new)
        until(lambda: run.status().state == "paused", "the drain")


@pytest.mark.parametrize("had_heartbeat", [False, True])
def test_a_heartbeat_may_be_added_or_removed_under_parallel_branches(had_heartbeat):
    ticks, seen = threading.Semaphore(0), []

    async def beat():
        while True:
            await asyncio.sleep(0.002)
            ticks.release()

    def long_step(made) -> None:
        for _ in range(20 * had_heartbeat):
            ticks.acquire(timeout=30)

    def version(with_heartbeat):
        app = Layby()

        @app.agent(lane="main", name="agent")
        async def agent(ctx):
            async def branch():
                await ctx.step("long", long_step, made := await ctx.uuid())
                return made

            helpers = [asyncio.create_task(beat()) for _ in range(with_heartbeat)]
            try:
                seen.append(await asyncio.gather(branch(), branch()))
                await ctx.wait_for("go")
            finally:
                for helper in helpers:
                    helper.cancel()

        return app, agent

    old, agent = version(had_heartbeat)
    run = agent.start()
    work(old)
    run.signal("go")
    work(version(not had_heartbeat)[0])
    assert (run.status().state, seen[1]) == ("completed", seen[0])
