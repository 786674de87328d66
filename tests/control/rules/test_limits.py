import itertools

import pytest

from layby import BadInput
from layby.control.rules.limits import parse_rate
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("typed", "rate"), [("5", 5), ("5/s", 5), ("30/min", 0.5), ("1 per 4s", 0.25), ("3600/H", 1), ("5/.5s", 10)]
)
def test_a_rate_is_read_as_meant(typed, rate):
    assert parse_rate(typed) == rate


@pytest.mark.parametrize("typed", ["", "fast", "-1/s", "5/0s", "5/parsec"])
def test_text_that_is_not_a_rate_is_refused(typed):
    with pytest.raises(BadInput, match="is not a rate"):
        parse_rate(typed)


def most_at_once(events):
    return max(itertools.accumulate({"begin": 1, "end": -1}[each["event"]] for each in events))


def test_a_concurrency_limit_applies_across_workers_and_can_be_changed_while_they_run(fleet):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    fleet.start_workers(2)
    fleet.cli("limit", "review", "--concurrency", "3")
    ledger.hold("review0")
    runs = agents.review.start_many([{"steps": 3, "seconds": 0.02}] * 8)
    until(lambda: len(ledger.in_flight()) == 3)
    agents.ingest.start().result(timeout=45)
    assert len(ledger.in_flight()) == 3
    agents.app.lane("review").limit(concurrency=5)
    until(lambda: len(ledger.in_flight()) == 5)
    agents.app.lane("review").limit(concurrency=1)
    ledger.release("review0")
    assert [run.result(timeout=45) for run in runs] == [3] * 8
    assert most_at_once(each for each in ledger.events() if each["label"] in ("review1", "review2")) == 1
    assert ledger.repeated() == []


def test_a_rate_applies_across_workers_and_runs_that_wait_for_it_give_their_slots_back(fleet):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    fleet.start_workers(2, "--concurrency", "3")
    lane = agents.app.lane("review")
    lane.limit(rate=20)
    began = fleet.deployment().snapshot().now
    for run in agents.review.start_many([{"steps": 4}] * 10):
        run.result(timeout=45)
    starts = sorted(each["at"] for each in ledger.events("begin"))
    # Only the earliest time is checked, because a loaded machine can start a step late.
    assert len(starts) == 40 and all(at >= began + place / 20 - 0.02 for place, at in enumerate(starts))

    lane.limit(rate=1 / 3600)
    slow = agents.review.start_many([{}] * 8)
    agents.ingest.start().result(timeout=45)
    until(lambda: lane.status().runs["running"] == 0)
    assert [ledger.labels(run.id) for run in slow] == [[]] * 8
    lane.limit(clear=True)
    assert [run.result(timeout=45) for run in slow] == [3] * 8
