"""Layby's main use from start to end, with workers and commands that each start a new interpreter."""

from tests.support.fleet import reaches
from tests.support.waiting import until


def test_a_lane_is_paused_every_worker_is_replaced_and_each_run_carries_on_from_its_checkpoint(fleet, pool):
    fleet.forks = None
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    old_workers = fleet.start_workers(2, pool=pool)
    ledger.hold("review2")
    runs = agents.review.start_many([{"steps": 5}] * 4)
    until(lambda: len(ledger.events("begin", label="review2")) == 4)

    [lane] = fleet.json("pause", "review", "--reason", "bad prompt")["lanes"]
    assert (lane["state"], lane["in_flight"]) == ("draining", 4)
    ledger.release("review2")
    fleet.cli("pause", "review", "--wait")
    assert ledger.in_flight() == []

    assert agents.ingest.start(steps=4).result(timeout=30) == 4
    for worker in old_workers:
        worker.kill()
    new_workers = fleet.start_workers(2, pool=pool)
    assert agents.ingest.start(steps=4).result(timeout=30) == 4
    for run in runs:
        reaches(run, "paused")
        assert ledger.labels(run.id) == ["review0", "review1", "review2"]

    fleet.cli("resume", "review")
    assert [run.result(timeout=30) for run in runs] == [5] * 4
    for run in runs:
        assert ledger.labels(run.id) == [f"review{number}" for number in range(5)]
    assert {each["group"] for each in ledger.events("begin", label="review3")} <= {each.pid for each in new_workers}
    assert [worker.stop() for worker in new_workers] == [0, 0]
    assert not any("Traceback" in worker.log() for worker in fleet.workers)
