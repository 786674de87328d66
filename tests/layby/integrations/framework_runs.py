"""Ways to run a framework's agent under Layby, which the tests of all the adapters use."""

import asyncio
import inspect
import itertools
from typing import Any

from layby import Layby
from layby.control.runs import lookup, report
from tests.support.agents.baskets import filled
from tests.support.fleet import reaches
from tests.support.inline import pause, work
from tests.support.waiting import until


def deploy(main):
    """An app whose agent awaits `main(ctx)`."""
    app = Layby()

    @app.agent(lane="main")
    async def job(ctx) -> Any:
        return await main(ctx)

    app.job = job
    return app


def worked(main):
    app = deploy(main)
    run = app.job.start()
    work(app)
    return app, run


def replayed(main):
    """Run `main` once, replay it from the journal, and assert that both give one result. Returns the app and run."""
    results = []

    async def twice(ctx):
        results.append(await main(ctx))
        await ctx.wait_for("again")
        return results[-1]

    app = deploy(twice)
    run = app.job.start()
    until(lambda: work(app) or (run.status().state not in ("queued", "running") and not backing_off(run)))
    assert run.status().state == "waiting", run.status()
    first = len(results)
    run.signal("again")
    work(app)
    assert results[first:] == [results[0]], run.status()
    return app, run


def passes(main, *, pausing):
    """The result of `main` in each execution of one run in which it returned. The last is replayed entirely."""
    app, results = Layby(), []

    async def on_the_loop(ctx) -> None:
        results.append(await main(ctx))
        await ctx.wait_for("again")

    def in_a_thread(ctx) -> None:
        results.append(main(ctx))
        ctx.wait_for("again")

    run = app.agent(lane="main", name="job")(on_the_loop if inspect.iscoroutinefunction(main) else in_a_thread).start()

    def is_waiting_or_ended():
        app.lane("main").resume(all_holds=True)
        work(app, linger=0, on_progress=lambda run_id: pausing and pause(app))
        return run.status().state not in ("queued", "running", "paused") and not backing_off(run)

    until(is_waiting_or_ended)
    assert run.status().state == "waiting", run.status()
    before = len(results)
    run.signal("again")
    until(is_waiting_or_ended)
    assert (run.status().state, len(results) > before) == ("completed", True), run.status()
    return results


def same_in_every_way(main, calls):
    """Assert that `main` gives one result without Layby, under Layby, and with a pause after every step. Returns it.

    `calls` is a list that the fakes append to. It must also have the same items each time.
    """
    native = asyncio.run(main(None)) if inspect.iscoroutinefunction(main) else main(None)
    made = sorted(calls)
    assert made
    for pausing in (False, True):
        calls.clear()
        for result in passes(main, pausing=pausing):
            assert result == native, f"With pausing={pausing}: {result} is not {native}"
        assert sorted(calls) == made, f"pausing={pausing}"
    return native


def backing_off(run):
    return "Backing off" in (run.status().reason or "")


def steps_of(app, run_id):
    deployment = app._deployment()
    steps = report.report(deployment, lookup.require(deployment, run_id)).steps
    return [step for step in steps if step.kind == "call"]


def pause_during_three_tools_then_kill(fleet, module):
    ledger, app = fleet.ledger, Layby()
    choices = {"module": module, "env": {"LAYBY_WORKER_TIMEOUT": "3"}}
    for name in ("a", "b", "c", "answer"):
        ledger.hold(name)
    first = fleet.start_worker(**choices)
    run = app.get_run(fleet.json("start", "job")["runs"][0]["id"])
    until(lambda: ledger.in_flight() == [(run.id, name) for name in "abc"])

    app.lane("main").pause()
    for name in "cab":
        assert app.lane("main").status().state == "draining"
        ledger.release(name)
        until(lambda name=name: name in ledger.labels(run.id, "end"))
    reaches(run, "paused")
    assert sorted(ledger.labels(run.id)) == ["a", "b", "c", "plan"]

    app.lane("main").resume()
    until(lambda: ledger.in_flight() == [(run.id, "answer")])
    assert ledger.repeated() == []

    first.kill()
    ledger.release("answer")
    fleet.start_worker(**choices)
    reaches(run, "completed")
    assert run.result() == "ABC"
    assert ledger.repeated() == [(run.id, "answer")]
    assert len({each["key"] for each in ledger.events("begin", label="answer")}) == 1


def in_another_order_on_each_pass(branch):
    """An agent that awaits `branch(basket)` for three baskets at once, in the opposite order on each replay."""
    turns = itertools.cycle([(0, 1, 2), (2, 1, 0)])

    async def main(ctx):
        order, started = next(turns), [asyncio.Event() for _ in range(3)]

        async def in_turn(number):
            if place := order.index(number):
                await started[place - 1].wait()
            started[place].set()
            basket = filled(*"x" * number)
            return await branch(basket), basket

        return await asyncio.gather(*map(in_turn, range(3)))

    return main
