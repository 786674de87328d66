import pytest

from tests.support.inline import work


@pytest.mark.parametrize("run_id", ["Acme.Inc.", "a" * 99 + ".csv", "a" * 86 + ".", "a" * 128])
def test_any_valid_id_can_have_children_and_grandchildren(app, run_id):
    @app.agent(lane="main")
    def agent(ctx, depth: int) -> int:
        return 1 + ctx.call(agent, depth - 1) if depth else 0

    run = agent.options(run_id=run_id).start(3)
    work(app)
    assert run.result(timeout=0) == 3


@pytest.mark.parametrize("child_failed", [False, True])
def test_leases_are_checked_before_a_child_is_started_or_retried(app, child_failed):
    events, good = [], [True]

    def migrate():
        events.append("migrate")
        assert not child_failed or events.count("migrate") > 1

    def check(_):
        events.append("check")
        return good[0]

    @app.agent(lane="main")
    def child(ctx):
        ctx.step("migrate", migrate)

    @app.agent(lane="main")
    def agent(ctx):
        ctx.lease("lock", lambda: events.append("lock"), ttl=600, check=check)
        ctx.wait_for("go")
        ctx.call(child)

    run = agent.start()
    work(app)
    good[0] = child_failed
    run.signal("go")
    work(app)
    assert (run.status().state, "migrate" in events) == (("failed", True) if child_failed else ("blocked", False))
    events.append("retry")
    run.retry()
    work(app)
    assert run.status().state == "completed"
    since = events[events.index("retry") :]
    assert since.index("lock") < since.index("migrate")
