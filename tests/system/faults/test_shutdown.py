"""Workers that are stopped with SIGTERM or Ctrl-C."""

import signal

import pytest

from layby import RunCancelled
from tests.support.waiting import PATIENCE, until


def is_stopping(fleet):
    return any(worker["state"] == "stopping" for worker in fleet.json("status")["workers"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signalled_worker_finishes_its_steps_and_its_runs_move_on_with_nothing_repeated(fleet, pool, number):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    # The timeout outlasts the test, so the runs can move only if the worker itself releases them.
    leaving = fleet.start_worker(pool=pool, env={"LAYBY_WORKER_TIMEOUT": "3600"})
    ledger.hold("review1")
    runs = agents.review.start_many([{}] * 3)
    until(lambda: len(ledger.events("begin", label="review1")) == 3)
    staying = fleet.start_worker()

    leaving.signal_group(number)
    until(lambda: is_stopping(fleet))
    ledger.release("review1")
    assert leaving.process.wait(PATIENCE) == 0
    assert [run.result(timeout=45) for run in runs] == [3] * 3
    assert ledger.repeated() == []
    assert {each["group"] for each in ledger.events("begin", label="review2")} == {staying.pid}
    assert {each["attempt"] for each in ledger.events("begin")} == {1}
    assert len(fleet.json("status")["workers"]) == 1
    assert "Traceback" not in leaving.log()


def test_heartbeats_pause_and_cancel_keep_working_while_a_worker_stops(networked, pool):
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    leaving = networked.start_worker(pool=pool)
    ledger.hold("review1")
    paused, cancelled = agents.review.start_many([{}] * 2)
    until(lambda: len(ledger.events("begin", label="review1")) == 2)
    networked.start_worker()
    leaving.process.terminate()

    networked.outlast_worker_timeout(leaving)
    assert agents.app.lane("review").pause().in_flight == 2
    cancelled.cancel()
    ledger.release("review1")
    assert leaving.process.wait(PATIENCE) == 0
    with pytest.raises(RunCancelled):
        cancelled.result(timeout=45)
    assert agents.ingest.start().result(timeout=45) == 3
    assert paused.status().state == "paused"
    assert ledger.labels(paused.id) == ledger.labels(cancelled.id, "end") == ["review0", "review1"]


def test_a_second_interrupt_stops_at_once_and_the_run_is_recovered(embedded, pool):
    agents, ledger = embedded.load("tests.support.agents.chains"), embedded.ledger
    leaving = embedded.start_worker(pool=pool)
    ledger.hold("review1")
    run = agents.review.start()
    until(lambda: ledger.events("begin", label="review1"))
    leaving.signal_group(signal.SIGINT)
    until(lambda: is_stopping(embedded))
    leaving.signal_group(signal.SIGINT)
    assert leaving.process.wait(PATIENCE) == 130

    replacement = embedded.start_worker()
    until(lambda: ledger.events("begin", label="review1", group=replacement.pid))
    ledger.release("review1")
    assert run.result(timeout=45) == 3
    assert ledger.events("end", label="review1", group=leaving.pid) == []


def test_a_worker_that_is_stopped_while_redis_is_away_keeps_its_result_and_exits(networked, redis_link, pool):
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    leaving = networked.start_worker(pool=pool, env=redis_link.env)
    ledger.hold("review1")
    run = agents.review.start()
    until(lambda: ledger.events("begin", label="review1"))
    redis_link.cut()
    leaving.process.terminate()
    ledger.release("review1")
    assert leaving.process.wait(PATIENCE) == 0

    networked.start_worker()
    assert run.result(timeout=45) == 3
    assert ledger.repeated() == []
