import pytest

from layby import BadInput
from layby.checkpoints.format import envelope
from layby.control.log.control_log import Control
from tests.support import inline


@pytest.fixture
def trail(app, doubling):
    for reason in ("first", "second", "third"):
        app.lane("main").pause(reason)
    return lambda number: app._deployment().store._path(f"control/{number:010d}.json")


def test_every_action_is_recorded_with_who_and_why(app):
    @app.agent(lane="main")
    def failing(ctx) -> None:
        ctx.wait_for("go")
        ctx.step("divide", divmod, 1, 0)

    run, lane = failing.start(), app.lane("main")
    lane.pause("1"), lane.resume("2"), lane.limit(concurrency=3, reason="3"), run.pause("4"), run.resume("5")
    run.signal("go", reason="6")
    inline.work(app)
    run.fork("go", reason="7"), run.retry(reason="8"), lane.retry(reason="9"), run.cancel("10"), app.gc(0, reason="11")
    events = list(app.audit())[::-1]
    assert (
        " ".join(each.action for each in events) == "pause resume limit pause resume signal fork retry retry cancel gc"
    )
    assert [each.reason for each in events] == [str(number) for number in range(1, 12)]
    assert all("@" in each.by for each in events)
    assert [each.run for each in events[2:4]] == [None, run.id]
    assert app.verify_audit().problems == []


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("harm", ["deleted", "edited", "forged"])
def test_verify_names_a_record_that_was_deleted_edited_or_forged(app, trail, number, harm):
    path, key = trail(number), f"control/{number:010d}.json"
    if harm == "deleted":
        path.unlink()
    elif harm == "edited":
        path.write_bytes(path.read_bytes().replace(b'"action":"pause"', b'"action":"other"'))
    else:
        record = envelope.unwrap(key, path.read_bytes(), Control)
        event = record.event.model_copy(update={"by": "somebody else"})
        path.write_bytes(envelope.wrap(key, record.model_copy(update={"event": event})))
    assert key in " ".join(app.verify_audit().problems)
    assert len(list(app.audit())) == 3


def test_a_wait_that_is_answered_by_its_id_is_audited_by_name_and_takes_no_second_answer(app):
    @app.agent(lane="main")
    def asking(ctx) -> None:
        ctx.wait_for("approval")
        ctx.wait_for("more")

    run = asking.start()
    inline.work(app)
    [wait] = run.show().open_steps
    run.signal(wait.id, by="first")
    inline.work(app)
    with pytest.raises(BadInput, match="already been answered by first"):
        run.signal(wait.id, by="second")
    assert [(each.by, each.detail) for each in app.audit()] == [("first", "approval")]
