import socket
import threading

import pytest

from layby import BadInput, LaybyError, RunCancelled, RunFailed, Step, StepFailed, current_step
from layby.workers.engine import execution
from tests.support.inline import pause, through_every_pause, work


def test_a_replay_takes_the_same_except_branch_without_calling_the_failed_step_again(app):
    calls, seen = [], []

    def broken():
        calls.append("broken")
        pause(app)
        raise KeyError("no such thing")

    @app.agent(lane="main")
    def agent(ctx):
        try:
            ctx.step("broken", broken)
        except StepFailed as failure:
            seen.append((failure.step, failure.type_name, failure.message))
            return ctx.step("fallback", lambda: "fell back")

    run = agent.start()
    through_every_pause(app)
    assert run.result() == "fell back"
    assert calls == ["broken"]
    assert seen == [("broken", "KeyError", "'no such thing'")] * 2


def test_a_retry_repeats_only_the_fatal_step_and_with_the_same_idempotency_key(app):
    calls = []

    def attempt(label):
        calls.append((label, current_step().idempotency_key))
        if label == "handled" or len(calls) == 3:
            raise ValueError(label)

    @app.agent(lane="main")
    def agent(ctx):
        with pytest.raises(StepFailed):
            ctx.step("handled", attempt, "handled")
        ctx.step("fine", attempt, "fine")
        ctx.step("fatal", attempt, "fatal")

    run = agent.start()
    work(app)
    with pytest.raises(RunFailed, match='Step "fatal" failed: ValueError: fatal'):
        run.result()
    run.retry()
    work(app)
    assert run.result() is None
    assert [label for label, _ in calls] == ["handled", "fine", "fatal", "fatal"]
    assert calls[2] == calls[3]
    assert len(set(calls)) == len({key for _, key in calls}) == 3


def test_equal_calls_are_separate_steps(app):
    counter = iter(range(100))

    def count():
        pause(app)
        return next(counter)

    @app.agent(lane="main")
    def agent(ctx):
        return [ctx.step("count", count) for _ in range(4)]

    run = agent.start()
    through_every_pause(app)
    assert run.result() == [0, 1, 2, 3]


@pytest.mark.parametrize("catches", [Exception, BaseException])
def test_an_agent_that_swallows_the_unwind_starts_no_step_and_does_not_complete(app, catches):
    calls = []

    @app.agent(lane="main")
    def agent(ctx):
        ctx.step("pause", pause, app)
        for number in range(3):
            try:
                ctx.step("next", calls.append, number)
            except catches:
                continue
        return "done"

    run = agent.start()
    work(app)
    assert (run.status().state, calls) == ("paused", [])
    through_every_pause(app)
    assert (run.result(), calls) == ("done", [0, 1, 2])


def test_a_result_that_cannot_be_stored_fails_the_run_and_names_the_step_and_the_type(app):
    @app.agent(lane="main")
    def agent(ctx):
        try:
            ctx.step("connect", lambda: threading.Lock())
        except Exception:
            return "swallowed"

    run = agent.start()
    work(app)
    with pytest.raises(RunFailed, match=r'step "connect".*type lock'):
        run.result()


def test_a_declared_type_that_cannot_be_stored_fails_before_the_step_has_any_effect(app):
    calls = []

    def connect() -> socket.socket:
        calls.append("connect")

    @app.agent(lane="main")
    def agent(ctx):
        ctx.step("connect", connect)

    run = agent.start()
    work(app)
    assert "socket" in run.status().reason
    assert (run.status().state, calls) == ("failed", [])


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), StopIteration(), GeneratorExit()])
def test_whatever_a_step_raises_is_its_failure(app, error):
    def broken():
        raise error

    @app.agent(lane="main")
    def agent(ctx):
        ctx.step("broken", broken)

    run = agent.start()
    work(app)
    with pytest.raises(RunFailed, match=f'"broken" failed: {type(error).__name__}'):
        run.result()


def test_a_cancel_during_the_last_step_lets_it_finish_and_ends_the_run_as_cancelled(app):
    calls = []

    def last():
        app.get_run(current_step().run_id).cancel()
        calls.append("finished")

    @app.agent(lane="main")
    def agent(ctx):
        ctx.step("last", last)

    run = agent.start()
    work(app)
    with pytest.raises(RunCancelled):
        run.result()
    assert calls == ["finished"]


def test_a_run_that_never_started_is_cancelled_without_a_worker(app):
    @app.agent(lane="main")
    def agent(ctx):
        raise AssertionError("it ran")

    run = agent.start()
    run.cancel()
    assert run.status().state == "cancelled"
    work(app)
    assert run.status().state == "cancelled"


def test_a_run_past_the_step_limit_fails_and_says_so(app, monkeypatch):
    assert execution.MAX_STEPS >= 100_000
    monkeypatch.setattr(execution, "MAX_STEPS", 5)
    calls = []

    @app.agent(lane="main")
    def agent(ctx):
        while True:
            ctx.step("again", calls.append, 1)

    run = agent.start()
    work(app)
    assert "limit of 5 steps" in run.status().reason
    assert len(calls) == 5


def test_current_step_outside_a_step_says_where_it_works():
    with pytest.raises(LaybyError, match="only inside"):
        current_step()


@pytest.mark.parametrize("options", [{"timeout": -1}, {"timeout": 0}, {"timeout": "5m"}, {"retry": 3}])
def test_a_bad_step_option_is_refused(options):
    with pytest.raises(BadInput, match=next(iter(options))):
        Step("name", **options)
