"""A `once` step is called once across a run and its forks."""

import threading

import pytest

from layby import Step
from layby.workers.engine.environment import Environment
from layby.workers.runner import Runner
from tests.support import inline


@pytest.fixture(params=["in the run", "in its child"])
def pay(request, app, calls):
    @app.agent(lane="main")
    def charge(ctx, amount: int) -> None:
        with ctx.scope(amount):
            ctx.map(Step("charge", once=True), calls.append, [f"{item} {amount}" for item in "abc"])

    @app.agent(lane="main")
    def pay(ctx) -> None:
        amount = ctx.step("quote", lambda: 42)
        ctx.wait_for("go")
        charge.function(ctx, amount) if request.param == "in the run" else ctx.call(charge, amount)

    return pay


def forked(app, pay):
    original = pay.start()
    inline.work(app, linger=0)
    fork = original.fork("quote", result=40)
    inline.work(app, linger=0)
    return original, fork


def go(app, run):
    run.signal("go")
    inline.work(app, linger=0)


@pytest.mark.parametrize("fork_first", [False, True])
def test_the_second_of_a_run_and_its_fork_to_reach_a_once_step_blocks_until_it_is_told_to_rerun(
    app, pay, calls, fork_first
):
    first, second = forked(app, pay)[:: -1 if fork_first else 1]
    go(app, first)
    go(app, second)
    assert (first.status().state, len(calls)) == ("completed", 3)
    while blocked := next(app.runs(state="blocked"), None):
        asking = app.get_run(blocked.id)
        asking.resolve(asking.show().open_steps[0].id, rerun=True)
        inline.work(app, linger=0)
    assert (second.status().state, len(set(calls)), len(calls)) == ("completed", 6, 6)


def test_a_run_and_its_fork_that_run_concurrently_make_each_call_once_between_them(app, pay, calls):
    for run in forked(app, pay):
        run.signal("go")
    while claimed := list(iter(lambda: inline.claim(app), None)):
        env = Environment(app._deployment(), app._agents, linger=0)
        workers = [threading.Thread(target=Runner(env, row).run) for row in claimed]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    assert sorted(call[0] for call in calls) == list("abc")


def test_gc_keeps_the_record_of_once_calls_until_the_run_and_all_its_forks_are_removed(app, pay, calls):
    original, fork = forked(app, pay)
    go(app, fork)
    assert fork.id in app.gc(0)
    go(app, original)
    assert len(calls) == 3
    original.cancel()
    app.gc(0)
    assert list(app._deployment().store.keys("once/")) == []


def test_once_steps_never_block_runs_and_children_that_are_not_forks(app, calls):
    @app.agent(lane="main")
    def child(ctx) -> None:
        ctx.step(Step("charge", once=True), calls.append, 1)

    @app.agent(lane="main")
    def parent(ctx) -> None:
        for _ in range(2):
            ctx.step(Step("charge", once=True), calls.append, 1)
            ctx.call(child)

    runs = [parent.start(), parent.start()]
    inline.work(app, linger=0)
    assert ([run.status().state for run in runs], len(calls)) == (["completed"] * 2, 8)
