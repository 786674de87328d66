"""Resolve, retry, cancel and gc. Of two that conflict, one is refused. One that changes nothing says so."""

import threading

import pytest
from pydantic import BaseModel, field_validator

from layby import BadInput, Conflict, Step
from layby.control.ownership import takeover
from layby.control.ownership.owned_run import Fenced
from layby.control.runs import removal
from layby.workers.engine.worker_run import WorkerRun
from tests.support import inline
from tests.support.races import at_once, before_the_write


class Receipt(BaseModel):
    number: str

    @field_validator("number")
    @classmethod
    def has_prefix(cls, number):
        if not number.startswith("R"):
            raise ValueError("receipts begin with R")
        return number


@pytest.fixture
def in_doubt(app, calls, monkeypatch):
    """A run whose worker died with two `once` steps in flight, and the ids of those steps."""
    both = threading.Barrier(2)

    def charge(item: str) -> Receipt:
        calls.append(item)
        if len(calls) <= 2:
            both.wait(30)
        return Receipt(number="R-again")

    @app.agent(lane="main")
    def pay(ctx) -> list[str]:
        return sorted(each.number for each in ctx.map(Step("charge", once=True), charge, "ab"))

    def append_until_called(owned, *records, append=WorkerRun.append):
        if len(calls) == 2:
            raise Fenced
        append(owned, *records)

    run, deployment = pay.start(), app._deployment()
    with monkeypatch.context() as patch:
        patch.setattr(WorkerRun, "append", append_until_called)
        inline.work(app)
    takeover.orphan(deployment, deployment.coordinator.find("owner", "inline"))
    takeover.recover_orphans(deployment)
    inline.work(app)
    assert run.status().state == "blocked"
    return run, [step.id for step in run.show().open_steps]


@pytest.fixture
def failed(app, calls):
    @app.agent(lane="main")
    def flaky(ctx) -> float:
        return ctx.step("divide", lambda: calls.append(1) or 1 / (len(calls) - 1))

    run = flaky.start()
    inline.work(app)
    return run


def test_of_a_result_and_a_rerun_at_once_only_one_is_confirmed_and_that_one_happens(app, in_doubt, calls):
    run, (first, second) = in_doubt
    inline.pause(app)
    given, rerun = at_once(lambda: run.resolve(first, result={"number": "R1"}), lambda: run.resolve(first, rerun=True))
    assert [given, rerun].count(None) == 1
    assert ("asked for a rerun" if given else "gave its result") in str(given or rerun)
    run.resolve(second, result={"number": "R2"})
    inline.through_every_pause(app)
    assert (run.result(), len(calls)) == ((["R-again", "R2"], 3) if given else (["R1", "R2"], 2))
    with pytest.raises(Conflict, match="already been resolved by"):
        run.resolve(second, rerun=True)


def test_a_resolution_that_comes_while_a_worker_applies_another_is_not_lost(app, in_doubt, monkeypatch):
    (run, (first, second)), park_or_end, pending = in_doubt, WorkerRun.park_or_end, [{"number": "R2"}]

    def resolve_then_park(owned, *arguments, **fields):
        while pending:
            run.resolve(second, result=pending.pop())
            owned.read_inbox_to_end()
        park_or_end(owned, *arguments, **fields)

    run.resolve(first, result={"number": "R1"})
    monkeypatch.setattr(WorkerRun, "park_or_end", resolve_then_park)
    inline.work(app)
    assert run.result(timeout=0) == ["R1", "R2"]


def test_results_that_a_validator_refuses_show_with_the_cause_and_can_be_corrected(app, in_doubt, calls):
    run, steps = in_doubt
    for step in steps:
        run.resolve(step, result={"number": "7"})
    for _ in steps:
        inline.work(app)
        [refused] = run.show().open_steps
        assert "receipts begin with R" in refused.error
        run.resolve(refused.id, result={"number": "R7"})
    inline.work(app)
    assert (run.result(timeout=0), len(calls)) == (["R7", "R7"], 2)


def test_of_two_retries_at_once_one_is_refused(app, failed, calls):
    refusals = at_once(failed.retry, lambda: failed.retry(keep_checkpoints=True))
    assert refusals.count(None) == 1
    with pytest.raises(Conflict, match="retried by"):
        failed.retry()
    inline.work(app)
    assert (failed.result(), len(calls)) == (1, 2)


def test_a_retry_that_is_overtaken_by_gc_is_refused(app, failed):
    with before_the_write(lambda: app.gc(0)), pytest.raises(Conflict, match="layby gc"):
        failed.retry()
    assert list(app.runs()) == []


def test_gc_leaves_a_run_whose_retry_was_confirmed_after_it_had_chosen_it(app, failed, monkeypatch):
    remove = removal._remove
    monkeypatch.setattr(removal, "_remove", lambda *arguments: failed.retry() or remove(*arguments))
    assert app.gc(0) == []
    inline.work(app)
    assert failed.result() == 1


def test_after_an_interrupted_gc_retries_are_refused_until_the_next_gc_removes_the_run(app, failed, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(app._deployment().coordinator, "swap", lambda *_: 1 / 0)
        app.gc(0)
    with pytest.raises(Conflict, match="layby gc"):
        failed.retry()
    assert app.gc(0) == [failed.id]


def test_after_a_cancel_that_has_not_yet_ended_the_run_other_decisions_are_refused(app):
    @app.agent(lane="main")
    def leased(ctx) -> None:
        ctx.lease("box", lambda: 1, ttl=600)
        ctx.wait_for("go")

    run = leased.start()
    inline.work(app, linger=0)
    with before_the_write(run.cancel), pytest.raises(Conflict, match="was cancelled by"):
        run.signal("go")
    with pytest.raises(Conflict, match="was cancelled by"):
        run.retry()
    inline.work(app)
    assert run.status().state == "cancelled"


def test_a_resolution_that_is_overtaken_by_a_cancel_is_refused(in_doubt):
    run, steps = in_doubt
    with before_the_write(run.cancel), pytest.raises(Conflict, match="was cancelled by"):
        run.resolve(steps[0], rerun=True)


def test_a_retry_of_a_healthy_run_raises_bad_input_and_not_conflict(app):
    @app.agent(lane="main")
    def idle(ctx) -> None: ...

    with pytest.raises(BadInput) as refusal:
        idle.start().retry()
    assert not isinstance(refusal.value, Conflict)


ACTIONS = {
    "cancel": lambda app, run: run.cancel(),
    "pause of a run": lambda app, run: run.pause(),
    "resume of a run": lambda app, run: run.resume(),
    "pause": lambda app, run: app.lane("main").pause(hold="second"),
    "resume": lambda app, run: app.lane("main").resume(),
    "pause of all": lambda app, run: app.pause_all(),
    "resume of all": lambda app, run: app.resume_all(),
    "limit": lambda app, run: app.lane("main").limit(concurrency=2),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_an_action_that_is_repeated_says_that_it_changed_nothing_also_in_the_audit_trail(app, name, caplog):
    @app.agent(lane="main")
    def idle(ctx) -> None: ...

    run = idle.start()
    if name.startswith("resume"):
        run.pause()
        inline.pause(app)
    said = []
    for _ in range(2):
        caplog.clear()
        ACTIONS[name](app, run)
        said.append(("Nothing was changed." in caplog.text, next(app.audit()).detail.startswith("changed nothing")))
    assert said == [(False, False), (True, True)]
