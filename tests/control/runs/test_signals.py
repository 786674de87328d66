"""A confirmed signal reaches the wait that it was meant for."""

import asyncio
import time
from datetime import UTC, datetime
from unittest import mock

import pytest
from pydantic import BaseModel, field_validator

from layby import Answer, BadInput, Conflict, RunBlocked, RunFailed, WaitTimeout, testing
from layby.control.runs import decisions
from layby.errors import Unavailable
from layby.workers.engine.environment import Environment
from layby.workers.engine.worker_run import WorkerRun
from layby.workers.runner import Runner
from tests.support import inline
from tests.support.formats import stay_at_format_1
from tests.support.races import at_once, before_the_write


class Refund(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def in_tens(cls, amount):
        if amount % 10:
            raise ValueError("refunds are made in tens")
        return amount


def asking_twice(app, **options):
    @app.agent(lane="main")
    def review(ctx) -> list:
        return [ctx.wait_for("approval", returns=bool, show=item, **options) for item in (1, 2)]

    return review


def open_wait(app, run):
    inline.work(app, linger=0)
    [wait] = run.show().open_steps
    return wait


@pytest.mark.parametrize("by_id", [True, False])
def test_of_two_answers_at_once_on_a_paused_lane_one_counts_and_the_other_is_told_who_was_first(app, by_id):
    run = asking_twice(app, early=by_id).start()
    name = open_wait(app, run).id if by_id else open_wait(app, run).name
    inline.pause(app)
    ann, bob = at_once(lambda: run.signal(name, True, by="ann"), lambda: run.signal(name, False, by="bob"))
    assert [ann, bob].count(None) == 1
    assert f"answered by {'bob' if ann else 'ann'}" in str(ann or bob)
    assert next(app.audit()).detail.startswith("refused: ")
    app.lane("main").resume()
    assert open_wait(app, run).show == 2
    run.signal("approval", True)
    inline.work(app)
    assert run.result() == [ann is None, True]


def test_an_answer_by_id_is_refused_after_an_answer_by_name_and_after_the_wait_has_ended(app):
    run = asking_twice(app).start()
    first = open_wait(app, run)
    run.signal("approval", True, by="ann")
    with pytest.raises(Conflict, match="answered by ann"):
        run.signal(first.id, False)
    assert open_wait(app, run).show == 2
    with pytest.raises(Conflict, match="answered by ann"):
        run.signal(first.id, False)


def test_signals_by_name_queue_and_show_until_they_are_taken(app):
    run = asking_twice(app).start()
    for value in (True, False, True):
        run.signal("approval", value, by="ann")
    assert [(each.value, each.by, each.passed_over) for each in run.show().signals] == [
        (value, "ann", None) for value in (True, False, True)
    ]
    inline.work(app)
    assert run.result() == [True, False]
    assert [each.value for each in run.show().signals] == [True]


def test_a_wait_with_early_false_ignores_an_early_signal_and_refuses_a_late_one(app):
    @app.agent(lane="main")
    def review(ctx) -> None:
        ctx.wait_for("approval", early=False)
        ctx.wait_for("other")

    run = review.start()
    run.signal("approval", "early")
    assert open_wait(app, run).name == "approval"
    [passed] = run.show().signals
    assert "before the wait was open" in passed.passed_over
    run.signal("approval", "in time", by="ann")
    assert open_wait(app, run).name == "other"
    assert run.show().steps[0].result == "in time"
    with pytest.raises(Conflict, match="answered by ann"):
        run.signal("approval", "late")


def test_parallel_waits_with_early_false_take_one_signal_each(app):
    @app.agent(lane="main")
    async def review(ctx) -> list:
        return await asyncio.gather(*(ctx.wait_for("approval", show=item, early=False) for item in "ab"))

    run = review.start()
    inline.work_until(app, run, "waiting", linger=0)
    run.signal("approval", 1)
    run.signal("approval", 2)
    with pytest.raises(Conflict):
        run.signal("approval", 3)
    inline.work(app)
    assert sorted(run.result()) == [1, 2]


def test_an_answer_has_its_sender_reason_and_time_on_every_replay_and_in_a_fork(app, calls):
    @app.agent(lane="main")
    def review(ctx) -> None:
        calls.append(answer := ctx.wait_for("approval", returns=Answer[bool]))
        ctx.step("note", lambda given: given.by, answer)
        ctx.wait_for("end")

    run, before = review.start(), datetime.now(UTC)
    run.signal("approval", False, by="ann", reason="too dear")
    open_wait(app, run)
    open_wait(app, run.fork("note"))
    first, in_fork = calls
    assert first == in_fork
    assert (first.value, first.by, first.reason) == (False, "ann", "too dear")
    assert abs((first.at - before).total_seconds()) < 60
    with pytest.raises(TypeError, match=r"\.value"):
        bool(first)


def test_the_answer_type_is_refused_inside_another_type(app):
    @app.agent(lane="main")
    def review(ctx) -> None:
        ctx.wait_for("approval", returns=Answer[bool] | None)

    with pytest.raises(RunFailed, match="outermost"):
        testing.run(review)


def test_the_testing_kit_scripts_who_answers(app):
    @app.agent(lane="main")
    def review(ctx) -> list:
        answer = ctx.wait_for("approval", returns=Answer[bool], early=False)
        return [answer.value, answer.by, answer.reason]

    signals = [testing.Signal("approval", True, by="ann", reason="fine")]
    assert testing.run(review, signals=signals) == [True, "ann", "fine"]
    testing.check(review, signals=signals)


def test_at_format_1_a_wait_that_needs_format_2_blocks_until_the_upgrade(app):
    stay_at_format_1(app._deployment())
    run = asking_twice(app, early=False).start()
    inline.work(app)
    with pytest.raises(RunBlocked, match="layby upgrade"):
        run.result()
    app.upgrade()
    run.retry()
    assert open_wait(app, run).show == 1


def test_an_idempotency_key_drops_a_repeat_and_refuses_another_value_even_after_the_end(app, caplog):
    run = asking_twice(app, early=False).start()
    open_wait(app, run)
    assert at_once(*[lambda: run.signal("approval", True, by="ann", idempotency_key="a")] * 2) == [None, None]
    assert open_wait(app, run).show == 2
    run.signal("approval", True, idempotency_key="a")
    assert "Nothing was changed" in caplog.text
    run.signal("approval", False, idempotency_key="b")
    inline.work(app)
    run.signal("approval", False, idempotency_key="b")
    for name, value in (("approval", False), ("other", True)):
        with pytest.raises(Conflict, match="by ann"):
            run.signal(name, value, idempotency_key="a")
    assert run.result() == [True, False]


@pytest.mark.parametrize("key", ["", 7, "k" * 1001])
def test_a_bad_idempotency_key_is_refused(app, key):
    with pytest.raises(BadInput, match="idempotency key"):
        asking_twice(app).start().signal("approval", True, idempotency_key=key)


def test_a_repeat_delivers_the_answer_of_a_sender_that_died_before_it_woke_the_run(app, monkeypatch):
    run = asking_twice(app).start()
    open_wait(app, run)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(decisions, "catch_up", mock.Mock(side_effect=Unavailable("gone")))
        run.signal("approval", True, idempotency_key="a")
    run.signal("approval", True, idempotency_key="a")
    assert open_wait(app, run).show == 2


@pytest.mark.parametrize("by_id", [True, False])
def test_an_answer_that_a_validator_refuses_shows_with_its_cause_and_can_be_corrected(app, by_id):
    @app.agent(lane="main")
    def refund(ctx) -> int:
        amount = ctx.wait_for("decision", returns=Refund).amount
        with pytest.raises(WaitTimeout):
            ctx.wait_for("decision", timeout=0)
        return amount

    run = refund.start()
    name = open_wait(app, run).id if by_id else open_wait(app, run).name
    run.signal(name, {"amount": 15})
    open_wait(app, run)
    [refused] = run.show().signals
    assert (refused.name, refused.value) == ("decision", {"amount": 15})
    assert "refunds are made in tens" in refused.passed_over
    run.signal(name, {"amount": 20})
    inline.work(app)
    assert run.result() == 20


@pytest.fixture
def overdue(app):
    """A run whose wait has timed out without any worker noticing yet, and the wait's id."""

    @app.agent(lane="main")
    def review(ctx) -> str:
        try:
            return ctx.wait_for("approval", timeout=0.5)
        except WaitTimeout:
            return "timed out"

    run = review.start()
    # The clock is frozen, so that the run parks before its timeout however slow the machine is.
    with mock.patch.object(app._deployment(), "now", return_value=time.time()):
        Runner(Environment(app._deployment(), app._agents, linger=0), inline.claim(app)).run()
    [wait] = run.show().open_steps
    time.sleep(0.5)
    return run, wait.id


def test_an_answer_that_is_checked_before_the_timeout_and_written_after_it_is_refused(app, overdue):
    run, wait = overdue
    with before_the_write(lambda: inline.work_until(app, run, "completed")), pytest.raises(Conflict, match="timed out"):
        run.signal(wait, "yes")
    assert run.result() == "timed out"


def test_an_answer_that_is_confirmed_while_the_wait_times_out_is_taken(app, overdue, monkeypatch):
    (run, wait), close_wait = overdue, WorkerRun.close_wait

    def answer_first(*arguments):
        run.signal(wait, "yes")
        close_wait(*arguments)

    monkeypatch.setattr(WorkerRun, "close_wait", answer_first)
    inline.work_until(app, run, "completed")
    assert run.result() == "yes"


def test_a_wait_with_a_zero_timeout_ends_at_once_on_a_lane_that_was_paused_earlier(app):
    @app.agent(lane="main")
    def poll(ctx) -> None:
        with pytest.raises(WaitTimeout):
            ctx.wait_for("stop", timeout=0)

    inline.pause(app)
    time.sleep(0.3)
    app.lane("main").resume()
    run = poll.start()
    inline.work(app, linger=0)
    assert run.status().state == "completed"


@pytest.mark.parametrize("order", [("approve", "reject"), ("reject", "approve")])
def test_signals_for_different_waits_reach_the_agent_in_the_order_in_which_they_were_sent(app, order):
    @app.agent(lane="main")
    async def either(ctx) -> list[str]:
        got = []

        async def wait_for(name):
            await ctx.wait_for(name)
            got.append(name)

        await asyncio.gather(wait_for("approve"), wait_for("reject"))
        return got

    run = either.start()
    inline.work_until(app, run, "waiting", linger=0)
    inline.pause(app)
    for name in order:
        run.signal(name)
    inline.through_every_pause(app)
    assert run.result(timeout=0) == list(order)
