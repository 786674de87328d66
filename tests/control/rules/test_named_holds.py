from datetime import UTC, datetime, timedelta

import pytest

from layby import BadInput, DrainTimeout, Retry, Step, current_step, testing
from tests.support import inline
from tests.support.waiting import until


def names(lane):
    return [hold.name for hold in lane.status().holds]


def test_a_lane_runs_only_when_no_hold_is_left(app, doubling, calls):
    lane = app.lane("main")
    lane.pause("incident")
    lane.pause("rollout", hold="deploy")
    run = doubling.start()
    assert lane.resume(hold="deploy").state == "paused"
    inline.work(app)
    assert calls == []
    lane.resume()
    inline.work(app)
    assert run.result() == 8


def test_resume_with_all_holds_releases_every_hold(app, doubling):
    lane = app.lane("main")
    lane.pause(hold="one")
    lane.pause(hold="two")
    assert lane.resume(all_holds=True).state == "running"


def test_pausing_again_never_shortens_a_hold(app, doubling):
    lane = app.lane("main")
    [first] = lane.pause(duration=3600).holds
    assert lane.pause(duration=60).holds[0].until == first.until
    assert lane.pause(duration=7200).holds[0].until > first.until
    assert lane.pause().holds[0].until is None
    assert lane.pause(duration=60).holds[0].until is None


def test_a_hold_on_all_covers_a_lane_that_appears_later_until_that_is_resumed(app, doubling, calls):
    app.pause_all("freeze")

    @app.agent(lane="later")
    def newcomer(ctx) -> None:
        ctx.step("new", calls.append, "new")

    newcomer.start(), doubling.start()
    inline.work(app)
    assert calls == []
    app.lane("later").resume()
    inline.work(app)
    assert calls == ["new"]
    app.resume_all()
    inline.work(app)
    assert calls == ["new", "a", "b", "c"]


def test_paused_releases_only_its_own_hold_even_after_an_error(app, doubling):
    lane = app.lane("main")
    with pytest.raises(KeyError), lane.paused(reason="migration") as drained:
        assert drained.state == "paused"
        lane.pause("incident")
        raise KeyError
    assert names(lane) == ["default"]


def test_paused_does_not_run_its_block_if_the_lane_does_not_drain(app, doubling):
    doubling.start()
    assert inline.claim(app)
    with pytest.raises(DrainTimeout, match="block has not run"), app.lane("main").paused(timeout=0.05):
        pytest.fail("the block ran")
    assert names(app.lane("main")) == []


def test_a_step_holds_its_own_lane_until_a_quota_is_reset(app):
    attempts, reset = [], []

    def search() -> str:
        attempts.append(datetime.now(UTC))
        if len(attempts) == 1:
            reset.append(attempts[0] + timedelta(seconds=1))
            app.lane(current_step().lane).pause("quota", until=reset[0])
            raise ConnectionError
        return "found"

    @app.agent(lane="main")
    def searching(ctx) -> str:
        return ctx.step(Step("search", retry=Retry(backoff=0)), search)

    run = searching.start()
    inline.work(app)
    until(lambda: not names(app.lane("main")))
    inline.work(app)
    assert run.result() == "found"
    assert attempts[1] >= reset[0] - timedelta(milliseconds=20)
    assert [(each.action, each.hold, each.by) for each in app.audit()] == [
        ("expire", "step", "layby"),
        ("pause", "step", f"run {run.id}"),
    ]


def test_a_step_may_not_wait_for_its_own_lane(app):
    @app.agent(lane="main")
    def stuck(ctx) -> None:
        ctx.step("wait", lambda: app.lane("main").pause(wait=True) and None)

    run = stuck.start()
    inline.work(app)
    assert "cannot wait for its own lane" in run.status().reason
    assert names(app.lane("main")) == []


def test_a_hold_that_outlasts_a_lease_gives_a_warning(app):
    @app.agent(lane="main")
    def leased(ctx) -> None:
        ctx.lease("sandbox", lambda: "box", ttl=600)
        ctx.wait_for("go")

    run = leased.start()
    inline.work(app)
    assert app.lane("main").pause(duration=60).warnings == []
    [warning] = app.lane("main").pause(duration=3600).warnings
    assert f'outlasts the lease "sandbox" of run {run.id}' in warning


@pytest.mark.parametrize(
    "options",
    [
        {"until": datetime(2020, 1, 1, tzinfo=UTC)},
        {"until": "18:00"},
        {"duration": 0},
        {"duration": "5m"},
        {"duration": 5, "until": datetime(2999, 1, 1, tzinfo=UTC)},
        {"hold": "../x"},
        {"hold": ""},
        {"reason": 5},
    ],
)
def test_a_bad_hold_is_refused_and_not_audited(app, doubling, options):
    with pytest.raises(BadInput):
        app.lane("main").pause(**options)
    assert list(app.audit()) == []


def test_the_testing_kit_skips_ahead_to_the_end_of_a_hold_that_a_step_has_placed(app):
    def exhaust_quota() -> None:
        app.lane("main").pause(duration=3600)

    @app.agent(lane="main")
    def limited(ctx) -> float:
        before = ctx.now()
        ctx.step("search", exhaust_quota)
        return (ctx.now() - before).total_seconds()

    assert testing.run(limited) >= 3600
