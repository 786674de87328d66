"""Agents that use asyncio's timeouts, races and cancellation do on a replay what they did at first."""

import asyncio
import contextlib
import random
import threading
import time

import anyio
import pytest

from layby import Conflict, Layby, RunFailed
from layby.control.runs import lookup
from tests.support.formats import stay_at_format_1
from tests.support.inline import pause, work, work_until
from tests.support.waiting import until

SHORT, LONG = 0.1, 600


async def with_timeout(pending, seconds):
    async with asyncio.timeout(seconds):
        return await pending


async def with_wait_for(pending, seconds):
    return await asyncio.wait_for(pending, seconds)


async def with_anyio(pending, seconds):
    with anyio.fail_after(seconds):
        return await pending


async def with_shield(pending, seconds):
    return await asyncio.wait_for(asyncio.shield(pending), seconds)


async def with_wait_and_no_cancel(pending, seconds):
    done, _ = await asyncio.wait([asyncio.ensure_future(pending)], timeout=seconds)
    if not done:
        raise TimeoutError
    return done.pop().result()


async def against_a_sleep(pending, seconds):
    task, clock = asyncio.ensure_future(pending), asyncio.create_task(asyncio.sleep(seconds))
    done, losers = await asyncio.wait([task, clock], return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    if task not in done:
        raise TimeoutError
    return task.result()


async def with_call_later(pending, seconds):
    task = asyncio.ensure_future(pending)
    timer = asyncio.get_running_loop().call_later(seconds, task.cancel)
    try:
        return await task
    except asyncio.CancelledError:
        raise TimeoutError from None
    finally:
        timer.cancel()


LIMITS = [
    with_timeout,
    with_wait_for,
    with_anyio,
    with_shield,
    with_wait_and_no_cancel,
    against_a_sleep,
    with_call_later,
]


def finish(app, run):
    """Replay the run, which waits for "go", and give its result."""
    until(lambda: work(app) or [wait.name for wait in open_waits(app, run)] == ["go"], "the last wait")
    run.signal("go")
    work_until(app, run, "completed")
    return run.result()


def open_waits(app, run):
    deployment = app._deployment()
    assert run.status().state not in ("blocked", "failed"), run.status().reason
    return list(lookup.history_of(deployment, lookup.require(deployment, run.id)).waits.values())


def late_step(calls):
    """A step that ends only once `over` is set."""
    over = threading.Event()

    def late() -> str:
        calls.append("late")
        over.wait(30)
        return "late"

    return late, over


@pytest.mark.parametrize("durability", ["step", "buffered"])
@pytest.mark.parametrize("limit", LIMITS)
def test_a_step_that_was_too_late_is_too_late_on_a_replay_without_a_second_wait(app, limit, durability):
    seen, calls = [], []
    late, over = late_step(calls)

    @app.agent(lane="main", durability=durability)
    async def agent(ctx):
        try:
            seen.append(await limit(ctx.step("late", late), LONG if seen else SHORT))
        except TimeoutError:
            seen.append("fallback")
        over.set()
        await ctx.wait_for("go")

    finish(app, agent.start())
    assert (seen, calls) == (["fallback"] * 2, ["late"])


@pytest.mark.parametrize("limit", [with_timeout, with_wait_for])
def test_a_slow_replay_does_not_time_out_a_step_that_was_in_time(app, limit):
    passes, first_done = [], threading.Event()

    @app.agent(lane="main")
    async def agent(ctx):
        passes.append(replaying := bool(passes))

        async def first():
            await asyncio.to_thread(time.sleep, 4 * SHORT * replaying)
            await ctx.step("first", int)
            first_done.set()

        second = limit(ctx.step("second", first_done.wait, 30), SHORT if replaying else LONG)
        results = await asyncio.gather(first(), second)
        await ctx.wait_for("go")
        return results

    assert finish(app, agent.start()) == [None, True]


@pytest.mark.parametrize("limit", [with_timeout, with_wait_for])
@pytest.mark.parametrize("kind", ["sleep", "signal", "child"])
def test_a_timeout_outlives_a_park_and_closes_its_wait(app, limit, kind):
    seen = []

    @app.agent(lane="held")
    def child(ctx): ...

    @app.agent(lane="main")
    async def agent(ctx):
        make = {"sleep": lambda: ctx.sleep(LONG), "signal": lambda: ctx.wait_for("x"), "child": lambda: ctx.call(child)}
        with contextlib.suppress(TimeoutError):
            await limit(make[kind](), 1)
            seen.append("in time")
        seen.append("timed out")
        await ctx.wait_for("go")

    app.lane("held").pause(create=True)
    run = agent.start()
    until(lambda: work(app, linger=0) or seen, "the timeout")
    assert finish(app, run) is None
    assert set(seen) == {"timed out"}


def test_paused_time_counts_against_no_timeout(app):
    @app.agent(lane="main")
    async def agent(ctx):
        return await with_timeout(ctx.wait_for("answer"), 3)

    run = agent.start()
    work(app, linger=0)
    pause(app)
    time.sleep(3)
    app.lane("main").resume()
    work(app, linger=0)
    assert run.status().state == "waiting"
    run.signal("answer", 7)
    work(app)
    assert run.result() == 7


async def first_of(**pendings):
    tasks = {asyncio.ensure_future(pending): name for name, pending in pendings.items()}
    done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    return sorted(tasks[task] for task in done)


def test_a_wait_that_lost_a_race_is_closed_and_takes_no_answer(app):
    @app.agent(lane="main")
    async def agent(ctx):
        winners = await first_of(yes=ctx.wait_for("yes"), no=ctx.wait_for("no"))
        await ctx.wait_for("go")
        return winners

    run = agent.start()
    work(app)
    [loser] = [wait.step for wait in open_waits(app, run) if wait.name == "no"]
    run.signal("yes")
    work(app)
    with pytest.raises(Conflict, match="no longer waits"):
        run.signal(loser)
    assert finish(app, run) == ["yes"]


def test_a_signal_that_the_loser_of_a_race_took_is_left_for_a_later_wait(app):
    @app.agent(lane="main")
    async def agent(ctx):
        [winner] = await first_of(a=ctx.wait_for("a"), b=ctx.wait_for("b"))
        other = await ctx.wait_for("b" if winner == "a" else "a")
        await ctx.wait_for("go")
        return sorted([winner, other])

    run = agent.start()
    run.signal("a", "a")
    run.signal("b", "b")
    assert finish(app, run) == ["a", "b"]


@pytest.mark.parametrize("rival", ["step", "thread"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_race_has_the_same_single_winner_on_a_replay(app, rival, order):
    winners, calls = [], []
    late, over = late_step(calls)

    @app.agent(lane="main")
    async def agent(ctx):
        quick = ctx.step("quick", int) if rival == "step" else asyncio.to_thread(time.sleep, SHORT)
        winners.append(await first_of(**dict([("quick", quick), ("late", ctx.step("late", late))][::order])))
        over.set()
        await ctx.wait_for("go")

    finish(app, agent.start())
    assert (winners, calls) == ([["quick"]] * 2, ["late"])


def test_each_branch_of_as_completed_times_out_on_a_replay_as_it_did_at_first(app):
    over = threading.Event()

    def fetch(number: int) -> int:
        over.wait(30 * (number % 2))
        return number

    @app.agent(lane="main")
    async def agent(ctx):
        async def branch(number):
            with contextlib.suppress(TimeoutError):
                return await with_timeout(ctx.step("fetch", fetch, number), SHORT if number % 2 else LONG)
            return -number

        results = [await each for each in asyncio.as_completed([branch(number) for number in range(8)])]
        over.set()
        await ctx.step("keep", list, results)
        await ctx.wait_for("go")
        return sorted(results)

    assert finish(app, agent.start()) == [-7, -5, -3, -1, 0, 2, 4, 6]


def test_a_map_that_timed_out_starts_no_further_item_on_a_replay(app):
    calls, over, second = [], threading.Event(), threading.Event()

    def item(number: int) -> None:
        calls.append(number)
        if number:
            second.set()
            over.wait(30)

    @app.agent(lane="main")
    async def agent(ctx):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                mapping = asyncio.ensure_future(ctx.map("item", item, range(4), concurrency=1))
                await asyncio.to_thread(second.wait, 30)
                limit.reschedule(asyncio.get_running_loop().time() + SHORT)
                await mapping
        over.set()
        await ctx.wait_for("go")

    finish(app, agent.start())
    assert calls == [0, 1]


def timing_out(app, calls, handled=True):
    late, over = late_step(calls)

    @app.agent(lane="main", name="agent")
    async def agent(ctx):
        try:
            return await with_timeout(ctx.step("late", late), SHORT)
        except TimeoutError:
            if not handled:
                raise
            source = await ctx.step("cached", str, "fallback")
        finally:
            over.set()
        await ctx.wait_for("go")
        return source

    return agent


def test_a_retry_of_a_run_that_a_timeout_failed_gets_the_late_result(app):
    calls = []
    run = timing_out(app, calls, handled=False).start()
    work(app)
    with pytest.raises(RunFailed, match="TimeoutError"):
        run.result()
    run.retry()
    work(app)
    assert (run.result(), calls) == ("late", ["late"])


def test_a_fork_keeps_a_timeout_unless_it_is_from_the_step_that_timed_out(app):
    run = timing_out(app, []).start()
    assert finish(app, run) == "fallback"
    assert finish(app, run.fork("cached", result="corrected")) == "corrected"
    again = run.fork("late", result="given")
    work(app)
    assert again.result() == "given"


def test_at_format_1_a_timeout_is_not_recorded_and_its_fallback_step_still_replays(app):
    stay_at_format_1(app._deployment())
    run = timing_out(app, []).start()
    assert finish(app, run) == "fallback"
    deployment = app._deployment()
    pages = lookup.pages_of(deployment, lookup.require(deployment, run.id))
    assert {record.type for page in pages for record in page.records} == {"claimed", "step", "wait", "rested"}


def test_code_that_no_longer_cancels_a_step_blocks(app):
    run = timing_out(app, []).start()
    work(app)
    changed = Layby()

    @changed.agent(lane="main", name="agent")
    async def agent(ctx):
        await asyncio.gather(ctx.step("cached", str, "fallback"), ctx.step("late", int))

    run.signal("go")
    work(changed)
    assert 'waits for step "late"' in run.status().reason


def plan(chance, depth=0):
    """A random tree of steps, awaits that are not steps, timeouts, races and groups."""
    kind = chance.choice(
        [*["step", "step", "sleep", "thread", "uuid"] * bool(depth), *["limit", "race", "gather", "then"] * (3 - depth)]
    )
    parts = [plan(chance, depth + 1) for _ in range(1 if kind == "limit" else 2 * (kind in ("race", "gather", "then")))]
    return kind, chance.randrange(10**6), chance.choice(LIMITS), parts


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_steps_and_timers_has_the_same_result_in_every_execution_whatever_its_speed(app, seed):
    tree, results, calls, speed = plan(random.Random(seed)), [], [], random.Random(seed)

    async def slow(number: int) -> int:
        calls.append(number)
        await asyncio.sleep(speed.random() * 0.06)
        return number

    @app.agent(lane="main")
    async def agent(ctx):
        async def do(kind, number, limit, parts):
            if kind == "limit":
                with contextlib.suppress(TimeoutError):
                    return await limit(do(*parts[0]), speed.random() * 0.1)
                return "timed out"
            if kind == "race":
                return await first_of(left=do(*parts[0]), right=do(*parts[1]))
            if kind == "gather":
                return await asyncio.gather(*(do(*part) for part in parts))
            if kind == "then":
                return [await do(*part) for part in parts]
            if kind == "uuid":
                return str(await ctx.uuid())
            if kind != "step":
                seconds = 0.001 + speed.random() * 0.05
                await (asyncio.sleep(seconds) if kind == "sleep" else asyncio.to_thread(time.sleep, seconds))
            return await ctx.step("slow", slow, number)

        results.append(await do(*tree))
        await ctx.wait_for("go")

    finish(app, agent.start())
    assert len(results) > 1
    assert results == results[:1] * len(results)
    assert len(calls) == len(set(calls))
