import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from layby import BadInput, LaybyError, Retry, Step
from layby.checkpoints.format.records import InboxMessage
from layby.control.ownership import takeover
from layby.control.state import transitions
from tests.support import inline
from tests.support.waiting import until


def step(app, run):
    with ThreadPoolExecutor(1) as pool:
        stepping = pool.submit(run.step, timeout=45)
        until(lambda: inline.work(app) or stepping.done())
        return stepping.result()


def leave_a_permit(run, said="No worker has taken"):
    with pytest.raises(TimeoutError, match=said):
        run.step(timeout=0)


def test_a_paused_run_stays_paused_while_other_runs_of_its_lane_go_on(app, doubling, calls):
    paused, other = doubling.start(), doubling.start(2)
    assert paused.pause("looks wrong").state == "paused"
    inline.work(app)
    app.lane("main").pause()
    app.lane("main").resume()
    inline.work(app)
    assert (other.result(), len(calls)) == (16, 3)
    assert "looks wrong" in paused.status().reason
    paused.resume()
    inline.work(app)
    assert (paused.result(), len(calls)) == (8, 6)


def test_a_run_paused_inside_a_step_finishes_that_step_only(app, calls):
    @app.agent(lane="main")
    def pausing(ctx) -> None:
        ctx.step("first", lambda: calls.append(run.pause().state))
        ctx.step("second", calls.append, "second")

    run = pausing.start()
    inline.work(app)
    assert (calls, run.status().state) == (["running"], "paused")


def test_a_signal_does_not_wake_a_paused_run_and_its_pause_counts_against_no_timeout(app):
    @app.agent(lane="main")
    def asking(ctx) -> bool:
        return ctx.wait_for("ok", returns=bool, timeout=3600)

    run = asking.start()
    inline.work(app)
    deployment = app._deployment()
    before = deployment.coordinator.get([run.id])[0].wake_at
    run.pause()
    paused_at = deployment.now()
    until(lambda: deployment.now() > paused_at + 0.2)
    run.resume()
    inline.work(app)
    assert deployment.coordinator.get([run.id])[0].wake_at > before + 0.15
    run.pause()
    run.signal("ok", True)
    inline.work(app)
    assert run.status().state == "paused"
    run.resume()
    inline.work(app)
    assert run.result() is True


@pytest.mark.parametrize("what", ["run", "lane"])
def test_step_lets_exactly_one_step_through_each_time(app, doubling, calls, what):
    run = doubling.start()
    (run if what == "run" else app.lane("main")).pause()
    for done, (name, result) in enumerate([("a", 2), ("b", 4), ("c", 8)], 1):
        report = step(app, run)
        assert (report.name, report.result, len(calls)) == (name, result, done)
    assert run.result() == 8
    assert [each.action for each in app.audit()] == ["step"] * 3 + ["pause"]


def test_step_lets_one_of_many_parallel_steps_through(app, calls):
    @app.agent(lane="main")
    async def wide(ctx) -> None:
        await asyncio.gather(*(ctx.step("one", calls.append, number) for number in range(20)))

    run = wide.start()
    app.lane("main").pause()
    for done in (1, 2, 3):
        step(app, run)
        assert len(calls) == len(set(calls)) == done


def test_a_single_step_makes_one_attempt_and_shows_its_error(app, calls):
    @app.agent(lane="main")
    def failing(ctx) -> None:
        ctx.step(Step("divide", retry=Retry(5, backoff=0)), lambda: calls.append(1) or 1 / 0)

    run = failing.start()
    run.pause()
    assert step(app, run).error == "ZeroDivisionError: division by zero"
    assert calls == [1]


def test_a_single_step_does_not_answer_a_wait(app, calls):
    @app.agent(lane="main")
    def asking(ctx) -> None:
        ctx.wait_for("ok")
        ctx.step("publish", calls.append, "publish")

    run = asking.start()
    app.lane("main").pause()
    assert step(app, run) is None
    run.signal("ok")
    inline.work(app)
    assert calls == []
    assert step(app, run).name == "publish"


@pytest.mark.parametrize("resumed", [True, False])
def test_a_later_pause_withdraws_a_single_step_that_no_worker_has_taken(app, doubling, calls, resumed):
    run, lane = doubling.start(), app.lane("main")
    lane.pause()
    leave_a_permit(run)
    if resumed:
        lane.resume()
    lane.pause("incident")
    inline.work(app)
    assert calls == []


def test_two_single_steps_requested_before_a_worker_comes_both_run(app, doubling, calls):
    run = doubling.start()
    run.pause()
    leave_a_permit(run)
    leave_a_permit(run)
    inline.work(app)
    assert (calls, run.status().state) == (["a", "b"], "paused")


def test_a_single_step_is_refused_for_a_run_that_is_not_paused_or_has_ended(app, doubling):
    run = doubling.start()
    with pytest.raises(BadInput, match="layby pause --run"):
        run.step()
    inline.work(app)
    with pytest.raises(BadInput, match="completed"):
        run.step()


def test_a_paused_run_can_be_cancelled(app, doubling):
    run = doubling.start()
    run.pause()
    run.cancel("not needed")
    assert run.status().state == "cancelled"
    assert run.status().reason.endswith(": not needed")


def test_a_single_step_requested_before_a_failure_is_not_run_after_the_retry(app, calls):
    def fail():
        calls.append(run.pause().state)
        leave_a_permit(run, "has not ended")
        raise ValueError

    @app.agent(lane="main")
    def failing(ctx) -> None:
        ctx.step("fail", fail)

    run = failing.start()
    inline.work(app)
    run.retry()
    inline.work(app)
    assert (len(calls), run.status().state) == (1, "paused")


def test_step_says_so_when_its_worker_is_lost(app):
    def lose_the_worker():
        deployment = app._deployment()
        takeover.orphan(deployment, deployment.coordinator.get([run.id]))
        takeover.recover_orphans(deployment)

    @app.agent(lane="main")
    def doomed(ctx) -> None:
        ctx.step("die", lose_the_worker)

    run = doomed.start()
    run.pause()
    with pytest.raises(LaybyError, match="may have taken effect"):
        step(app, run)


def test_time_in_which_both_the_run_and_its_lane_are_paused_counts_once():
    # The lane is paused from 10 to 30, and the run from 20 to 35.
    inbox = [
        InboxMessage(type="pause", write="", at=20, lane_paused=10),
        InboxMessage(type="resume", write="", at=35, lane_paused=20),
    ]
    assert transitions.paused_seconds(inbox, 50, 20) == 25
