from layby.control.log.control_log import Control, Hold, Limit
from layby.control.log.state_log import Head
from layby.workers.process.known_rules import KnownRules


def test_a_hold_on_all_lanes_leaves_out_a_lane_that_was_resumed():
    rules = KnownRules()
    assert not rules.is_held("review")
    rules.update(Head(1, b"", Control(holds=[Hold(lane="*", name="default", by="ada", at=0, spared=["ingest"])])))
    assert rules.is_held("review")
    assert not rules.is_held("ingest")


def test_older_holds_never_replace_newer_ones():
    rules = KnownRules()
    rules.update_holds(3, ["review"])
    rules.update_holds(2, [])
    rules.update(Head(2, b"", Control()))
    assert rules.is_held("review")
    rules.update_holds(4, [])
    assert not rules.is_held("review")


def test_rates_are_read_from_a_record_whose_holds_came_earlier_by_broadcast():
    rules = KnownRules()
    rules.update_holds(1, [])
    rules.update(Head(1, b"", Control(limits={"review": Limit(rate=4)})))
    assert rules.intervals == {"review": 0.25}
