"""A client that dies before or after any of its writes leaves its change whole or absent."""

import itertools

from layby.checkpoints.format.run_objects import stored_run_ids
from layby.control.log.control_log import CONTROL_LOG
from tests.support.dying_client import dies_at
from tests.support.waiting import until


def test_a_start_that_dies_anywhere_starts_each_run_whole_or_not_at_all_and_is_safe_to_repeat(fleet):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    fleet.start_worker()

    def start(point):
        return agents.review.options(run_id=f"point{point}").start_many([{"steps": 1}] * 2)

    points = list(itertools.takewhile(lambda point: dies_at(point, lambda: start(point)), itertools.count(1)))
    stored = set(stored_run_ids(fleet.deployment().store))
    assert 2 < len(stored) < 2 * len(points)
    until(lambda: {each["run"] for each in ledger.events("end")} == stored, "the stored runs to be found by upkeep")

    assert [run.result(timeout=45) for point in points for run in start(point)] == [1] * 2 * len(points)
    assert ledger.repeated() == []


def test_a_pause_or_resume_that_dies_anywhere_takes_effect_whole_or_not_at_all(fleet):
    agents = fleet.load("tests.support.agents.chains")
    lane, deployment = agents.app.lane("review"), fleet.deployment()
    fleet.start_worker()

    def is_stored_as_held():
        return bool(CONTROL_LOG.latest(deployment, None).state.holds)

    def gate_is_shut():
        return bool(CONTROL_LOG.cached(deployment.snapshot()).state.holds)

    outcomes = set()
    # The later points come after the gate is set, and differ only in which wake-up message was sent.
    for point in range(1, 5):
        for call, meant in ((lane.pause, True), (lane.resume, False)):
            assert dies_at(point, call)
            outcomes.add((meant, is_stored_as_held()))
            until(lambda: gate_is_shut() == is_stored_as_held(), "a worker to make the gate match the store")
            call()
            assert gate_is_shut() == is_stored_as_held() == meant
    assert len(outcomes) == 4
    assert agents.review.start().result(timeout=45) == 3


def test_a_cancel_that_dies_anywhere_after_it_is_stored_still_ends_the_run(embedded):
    agents = embedded.load("tests.support.agents.chains")
    embedded.start_worker()
    agents.app.lane("review").pause()
    runs = []
    for point in itertools.count(1):
        runs.append(run := agents.review.start())
        if not dies_at(point, run.cancel):
            break
    posted = {key.split("/")[1] for key in embedded.deployment().store.keys("inboxes/")}
    assert 2 < len(posted) < len(runs)
    until(lambda: {run.id for run in runs if run.status().state == "cancelled"} == posted)
    assert embedded.ledger.events() == []
