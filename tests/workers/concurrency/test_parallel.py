import asyncio
import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from layby import RunFailed, Step, StepFailed
from tests.support.inline import pause, through_every_pause, work


async def gathered(branches):
    return await asyncio.gather(*branches)


async def swallowed(branches):
    return await asyncio.gather(*branches, return_exceptions=True)


async def grouped(branches):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(branch) for branch in branches]
    return [task.result() for task in tasks]


async def as_they_come(branches):
    return sorted([await each for each in asyncio.as_completed(branches)])


@pytest.mark.parametrize("combine", [gathered, swallowed, grouped, as_they_come])
def test_a_pause_amid_parallel_steps_lets_each_finish_and_repeats_none(app, combine, caplog):
    ended, all_in, refused = [], asyncio.Barrier(3), asyncio.Event()

    async def write(number: int) -> int:
        await all_in.wait()
        if number == 0:
            await asyncio.to_thread(pause, app)
        else:
            await refused.wait()
            await asyncio.sleep(0.02)
        ended.append(number)
        return number

    @app.agent(lane="main")
    async def agent(ctx):
        async def branch(number):
            written = await ctx.step("write", write, number)
            try:
                return await ctx.step("after", lambda written: written * 10, written)
            finally:
                refused.set()

        return await combine([branch(number) for number in range(3)])

    run = agent.start()
    work(app)
    assert (run.status().state, sorted(ended)) == ("paused", [0, 1, 2])
    through_every_pause(app)
    assert (run.result(), len(ended)) == ([0, 10, 20], 3)
    assert [record for record in caplog.records if record.name == "asyncio"] == []


@pytest.mark.parametrize("combine", [gathered, grouped])
def test_a_sibling_of_a_failed_step_is_checkpointed_and_a_retry_does_not_repeat_it(app, combine):
    calls, failed = [], asyncio.Event()

    async def slow():
        await failed.wait()
        await asyncio.sleep(0.05)
        calls.append("slow")

    async def shaky():
        calls.append("shaky")
        failed.set()
        assert len(calls) > 1

    @app.agent(lane="main")
    async def agent(ctx):
        await combine([ctx.step("slow", slow), ctx.step("shaky", shaky)])

    run = agent.start()
    work(app)
    with pytest.raises(RunFailed, match='"shaky" failed: AssertionError'):
        run.result()
    run.retry()
    work(app)
    assert (run.result(), calls) == (None, ["shaky", "slow", "shaky"])


@pytest.mark.parametrize("told_apart_by", ["scope", "key", "arguments"])
def test_branches_that_ask_in_another_order_on_replay_get_their_own_results(app, told_apart_by):
    passes = itertools.count()

    @app.agent(lane="main")
    async def agent(ctx):
        order = "abc" if next(passes) == 0 else "cba"

        async def branch(name):
            await asyncio.sleep(0.02 * order.index(name))
            step = Step("fetch", key=name if told_apart_by == "key" else None)
            with ctx.scope(name) if told_apart_by == "scope" else contextlib.nullcontext():
                return await ctx.step(step, lambda _: name, name if told_apart_by == "arguments" else None)

        results = await gathered(map(branch, "abc"))
        await ctx.step("pause", pause, app)
        return await ctx.step("join", "".join, results)

    run = agent.start()
    through_every_pause(app)
    assert (run.result(), next(passes)) == ("abc", 2)


def test_the_winner_of_a_race_wins_again_on_replay(app):
    winners, calls, decided = [], [], asyncio.Event()

    async def runner(name: str) -> str:
        calls.append(name)
        if name == "slow":
            await decided.wait()
        return name

    @app.agent(lane="main")
    async def agent(ctx):
        tasks = [asyncio.create_task(ctx.step("race", runner, name)) for name in ("slow", "quick")]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winners.append([task.result() for task in done])
        decided.set()
        for task in pending:
            task.cancel()
        await ctx.sleep(0.2)
        await ctx.step("pause", pause, app)
        await ctx.step("last", int)

    run = agent.start()
    through_every_pause(app)
    assert (run.status().state, winners, sorted(calls)) == ("completed", [["quick"]] * 2, ["quick", "slow"])


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_map_keeps_its_concurrency_limit_and_its_order_through_pauses(app, kind):
    running, most, calls, together = set(), [], [], threading.Barrier(3)

    def square(number: int) -> int:
        running.add(number)
        most.append(len(running))
        calls.append(number)
        if number < 3:
            together.wait(30)
        if number % 5 == 4:
            pause(app)
        running.remove(number)
        return number * number

    def plain(ctx):
        return ctx.map("square", square, iter(range(20)), concurrency=3)

    async def awaited(ctx):
        return await plain(ctx)

    run = app.agent(lane="main")(plain if kind == "sync" else awaited).start()
    through_every_pause(app)
    assert run.result() == [number * number for number in range(20)]
    assert (sorted(calls), max(most)) == (list(range(20)), 3)


def test_a_map_starts_no_item_after_a_failure_on_a_replay_either(app):
    calls = []

    def invert(number: int) -> float:
        calls.append(number)
        return 1 / number

    @app.agent(lane="main")
    def agent(ctx):
        with pytest.raises(StepFailed, match="ZeroDivisionError"):
            ctx.map("invert", invert, [1, 0, 2], concurrency=1)
        ctx.step("pause", pause, app)
        return ctx.map("nothing", invert, []), ctx.step("last", int)

    run = agent.start()
    through_every_pause(app)
    assert (run.result(), calls) == ([[], 0], [1, 0])


def test_a_sync_agent_can_call_steps_from_threads_of_its_own(app):
    calls = []

    def note(number: int) -> int:
        calls.append(number)
        pause(app)
        return number

    @app.agent(lane="main")
    def agent(ctx):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda number: ctx.step("note", note, number), range(4)))

    run = agent.start()
    through_every_pause(app)
    assert (run.result(), sorted(calls)) == ([0, 1, 2, 3], [0, 1, 2, 3])


def test_all_async_code_of_a_process_shares_one_event_loop(app):
    async def which_loop() -> int:
        return id(asyncio.get_running_loop())

    @app.agent(lane="main")
    def plain(ctx):
        return [ctx.step("loop", which_loop)]

    @app.agent(lane="main")
    async def awaited(ctx):
        return [await which_loop(), await ctx.step("loop", which_loop), await ctx.step("wrapped", lambda: which_loop())]

    runs = [plain.start(), awaited.start(), awaited.start()]
    work(app)
    assert len({loop for run in runs for loop in run.result()}) == 1


def test_a_step_inside_a_step_is_a_plain_call_even_on_a_paused_lane_and_a_wait_there_is_refused(app):
    @app.agent(lane="main")
    async def agent(ctx):
        async def outer():
            await asyncio.to_thread(pause, app)
            return [await ctx.step("inner", int, "7"), await ctx.map("each", str, [1, 2])]

        async def waits():
            await ctx.sleep(1)

        with pytest.raises(StepFailed, match=r"ctx\.sleep is not allowed inside a step"):
            await ctx.step("waits", waits)
        return await ctx.step("outer", outer)

    run = agent.start()
    work(app)
    assert run.result() == [7, ["1", "2"]]


def test_an_agent_or_a_task_that_calls_exit_stops_no_other_run(app):
    async def leave():
        raise SystemExit(1)

    @app.agent(lane="main")
    async def agent(ctx, where: str):
        if where == "step":
            await ctx.step("leave", leave)
        elif where == "task":
            await asyncio.create_task(leave())
        elif where == "agent":
            await leave()

    runs = agent.start_many({"where": where} for where in ("step", "task", "agent", "nowhere"))
    work(app)
    assert [run.status().state for run in runs] == ["failed", "failed", "failed", "completed"]
