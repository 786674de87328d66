import pytest

from layby import BadInput
from layby.checkpoints.stores.protocol import in_parallel
from layby.control.log.control_log import CONTROL_LOG, Control, Hold
from layby.control.rules import holds
from layby.control.status import fleet


def held(deployment):
    return [lane.name for lane in fleet.status(deployment).lanes if lane.holds]


def test_pauses_that_race_are_all_kept(fleet):
    lanes = [f"lane{number}" for number in range(8)]
    in_parallel(lambda lane: holds.pause(fleet.deployment(), [lane], create=True), lanes)
    assert held(fleet.deployment()) == lanes
    assert CONTROL_LOG.objects(fleet.deployment()).last_number() == 8


def test_one_unknown_lane_among_several_pauses_none(embedded):
    deployment = embedded.deployment()
    holds.pause(deployment, ["review"], create=True)
    holds.resume(deployment, ["review"])
    with pytest.raises(BadInput, match='Did you mean "review"'):
        holds.pause(deployment, ["review", "reveiw"])
    assert held(deployment) == []


def test_a_broadcast_that_a_slow_worker_handles_after_the_resume_does_not_pause_again(embedded):
    deployment = embedded.deployment()
    holds.pause(deployment, ["review"], create=True, ticket="one broadcast")
    holds.resume(deployment, ["review"])
    holds.pause(deployment, ["review"], ticket="one broadcast")
    assert held(deployment) == []


def test_paused_time_adds_up_and_overlapping_holds_count_once():
    deploy, incident = (Hold(lane="review", name=name, by="test", at=0) for name in ("deploy", "incident"))
    control = Control()
    for now, standing in [(10, [deploy]), (12, [deploy, incident]), (15, [incident]), (20, []), (30, [deploy])]:
        control = control.with_holds(standing, now)
    assert control.paused_seconds("review", 34) == 14
    assert control.paused_seconds("ingest", 34) == 0
