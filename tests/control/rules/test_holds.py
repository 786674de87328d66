import pytest

from layby import BadInput
from layby.checkpoints.stores.protocol import in_parallel
from layby.control.log.actors import Actor
from layby.control.log.control_log import CONTROL_LOG, Control, Hold
from layby.control.rules import holds, limits
from layby.control.runs import lookup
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


def test_runs_can_be_listed_for_every_lane_that_status_accepts(embedded):
    deployment = embedded.deployment()
    limits.set_limit(deployment, "limited", Actor(), concurrency=1, create=True)
    holds.pause(deployment, ["resumed"], create=True)
    holds.resume(deployment, ["resumed"])
    for lane in ("limited", "resumed"):
        assert fleet.status(deployment, [lane]).lanes[0].name == lane
        assert list(lookup.matching(deployment, lane)) == []


def test_listing_runs_neither_offers_nor_accepts_the_wildcard_as_a_lane(embedded):
    deployment = embedded.deployment()
    holds.pause(deployment, ["review", "*"], create=True)
    with pytest.raises(BadInput, match="review") as refusal:
        list(lookup.matching(deployment, "other"))
    assert "*" not in str(refusal.value)
    with pytest.raises(BadInput, match="No lane"):
        list(lookup.matching(deployment, "*"))
