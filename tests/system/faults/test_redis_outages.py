"""A Redis that is unreachable, restarted, emptied or restored from older data."""

import pytest

from layby import PauseUnconfirmed
from tests.support.fleet import reaches
from tests.support.waiting import until


def restart_empty(redis):
    redis.kill()
    (redis.folder / "dump.rdb").unlink()
    redis.start()


def restart_with_older_data(redis):
    redis.kill()
    redis.start()


def restart_with_current_data(redis):
    redis.client().save()
    restart_with_older_data(redis)


def flush(redis):
    redis.client().flushall()


LOSSES = [restart_empty, restart_with_older_data, restart_with_current_data, flush]


@pytest.mark.parametrize(("lose", "pool"), [*((lose, "threads") for lose in LOSSES), (restart_empty, "prefork")])
def test_holds_runs_and_owners_survive_whatever_redis_forgets(networked, lose, pool):
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    review = agents.app.lane("review")
    workers = networked.start_workers(2, pool=pool)
    ledger.hold("review1")
    parked = agents.review.start()
    until(lambda: ledger.events("begin", label="review1"))
    # This save has neither the pause nor the later runs.
    networked.redis.client().save()
    review.pause()
    ledger.release("review1")
    reaches(parked, "paused")
    accepted, finished = agents.review.start(), agents.ingest.start()
    assert finished.result(timeout=45) == 3
    ledger.hold("ingest1")
    busy = agents.ingest.start_many([{}] * 3)
    until(lambda: len(ledger.in_flight()) == 3)

    lose(networked.redis)
    for worker in workers:
        networked.outlast_worker_timeout(worker)
    lanes = {lane["name"]: lane for lane in networked.json("status")["lanes"]}
    assert (lanes["review"]["state"], lanes["ingest"]["in_flight"]) == ("paused", 3)
    assert (lanes["review"]["runs"]["paused"], lanes["review"]["runs"]["queued"]) == (1, 1)
    ledger.release("ingest1")
    assert [run.result(timeout=45) for run in [*busy, finished]] == [3] * 4
    assert (ledger.labels(parked.id), ledger.labels(accepted.id)) == (["review0", "review1"], [])

    review.resume()
    assert [run.result(timeout=45) for run in (parked, accepted)] == [3, 3]
    assert ledger.repeated() == []
    assert [worker.stop() for worker in workers] == [0, 0]


def test_a_lane_with_a_step_in_flight_is_not_called_paused_by_an_emptied_redis(networked, redis_link):
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    networked.start_worker(env={**redis_link.env, "LAYBY_WORKER_TIMEOUT": "30"})
    ledger.hold("review0")
    run = agents.review.start()
    until(ledger.in_flight)
    agents.app.lane("review").pause()
    redis_link.cut()
    flush(networked.redis)
    assert networked.json("status", "review", env={"LAYBY_WORKER_TIMEOUT": "30"})["lanes"][0]["state"] == "draining"
    redis_link.mend()
    ledger.release("review0")
    reaches(run, "paused")


def test_a_pause_given_while_redis_is_away_is_unconfirmed_and_holds(networked, pool):
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    workers = networked.start_workers(2, pool=pool)
    ledger.hold("review1")
    runs = agents.review.start_many([{}] * 4)
    until(lambda: len(ledger.in_flight()) == 4 == len(ledger.events("begin", label="review1")))
    networked.redis.client().save()
    networked.redis.kill()

    assert "stored but unconfirmed" in networked.cli("pause", "review", exit_code=3).stderr
    ledger.release("review1")
    until(lambda: not ledger.in_flight())
    networked.redis.start()
    for run in runs:
        reaches(run, "paused")
    assert agents.ingest.start().result(timeout=45) == 3
    assert ledger.events("begin", label="review2") == []

    agents.app.lane("review").resume()
    assert [run.result(timeout=45) for run in runs] == [3] * 4
    assert ledger.repeated() == []
    assert all(worker.process.poll() is None for worker in workers)


@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_an_outage_longer_than_the_worker_timeout_loses_no_worker(networked, redis_link, monkeypatch, fault):
    """Redis keeps its data here, so nothing is rebuilt, and every heartbeat is overdue when it comes back."""
    monkeypatch.setenv("LAYBY_BROKER_URL", redis_link.env["LAYBY_BROKER_URL"])
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    networked.start_workers(2, "--concurrency", "2")
    for label in ("review1", "ingest1"):
        ledger.hold(label)
    reviews, ingests = agents.review.start_many([{}] * 2), agents.ingest.start_many([{}] * 2)
    until(lambda: sorted(label for _, label in ledger.in_flight()) == ["ingest1"] * 2 + ["review1"] * 2)
    direct = networked.redis.client()
    began = direct.time()[0]

    getattr(redis_link, fault)()
    with pytest.raises(PauseUnconfirmed):
        agents.app.lane("review").pause()
    ledger.release("review1")
    until(lambda: direct.time()[0] > began + 10)
    redis_link.mend()

    for run in reviews:
        reaches(run, "paused")
    ledger.release("ingest1")
    assert [run.result(timeout=45) for run in ingests] == [3, 3]
    assert (ledger.repeated(), ledger.events("begin", label="review2")) == ([], [])


def test_the_store_is_enough_when_every_worker_and_the_whole_coordinator_are_lost(fleet):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    victim = fleet.start_worker()
    for label in ("review1", "ingest1"):
        ledger.hold(label)
    parked, busy = agents.review.start(), agents.ingest.start()
    until(lambda: [label for _, label in ledger.in_flight() if label[-1] == "1"][1:])
    agents.app.lane("review").pause()
    ledger.release("review1")
    reaches(parked, "paused")
    victim.kill()
    queued = agents.ingest.start()
    if fleet.redis:
        flush(fleet.redis)
    for file in (fleet.folder / "home").glob("*.db*"):
        file.unlink()

    ledger.release("ingest1")
    fleet.start_worker(wait=False)
    # Poll the ledger, because a call to Layby would rebuild the coordinator here, and the worker must do that.
    until(lambda: len(ledger.events("end", label="ingest2")) == 2)
    assert ledger.labels(parked.id) == ["review0", "review1"]
    agents.app.lane("review").resume()
    assert [run.result(timeout=45) for run in (parked, busy, queued)] == [3] * 3
    assert ledger.repeated() == [(busy.id, "ingest1")]
