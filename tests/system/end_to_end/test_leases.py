"""Leases through pauses, expiry, failure and cancellation, on real workers."""

from datetime import UTC, datetime

import pytest

from layby import RunBlocked, RunCancelled, RunFailed
from tests.support.fleet import reaches
from tests.support.waiting import until


def parked_after_first_step(fleet, agents, **options):
    ledger, lane = fleet.ledger, agents.app.lane("review")
    ledger.hold("first")
    run = agents.sandboxed.start(**options)
    [used] = until(lambda: ledger.events("use"))
    lane.pause()
    ledger.release("first")
    lane.pause(wait=True, timeout=45)
    return run, used["box"]


def history(ledger):
    """What happened, with the sandboxes numbered in order of their creation."""
    boxes = [each["box"] for each in ledger.events("acquire")]
    return [
        f"{each['event']} {boxes.index(each['box']) + 1 if 'box' in each else each['label']}"
        for each in ledger.events()
        if each["event"] != "end"
    ]


@pytest.fixture
def agents(embedded):
    loaded = embedded.load("tests.support.agents.leased")
    embedded.start_worker()
    return loaded


def test_another_worker_checks_the_lease_before_any_step_and_gets_the_same_sandbox(fleet, pool):
    agents = fleet.load("tests.support.agents.leased")
    first = fleet.start_worker(pool=pool)
    run, _ = parked_after_first_step(fleet, agents)
    first.kill()

    [lane] = fleet.json("status", "review")["lanes"]
    left = datetime.fromisoformat(lane["earliest_lease_expiry"]) - datetime.now(UTC)
    assert 700 < left.total_seconds() <= 900
    assert f'until the lease "sandbox" of run {run.id} expires' in fleet.cli("pause", "review").stdout

    fleet.start_worker(pool=pool)
    agents.app.lane("review").resume()
    assert run.result(timeout=45) == "done"
    before_pause = ["acquire 1", "begin first", "check 1", "use 1"]
    assert history(fleet.ledger) == [*before_pause, "check 1", "begin second", "check 1", "use 1", "release 1"]
    assert agents.app.lane("review").status().earliest_lease_expiry is None


def test_a_lease_that_expired_during_the_pause_blocks_the_run_until_a_retry(fleet):
    agents = fleet.load("tests.support.agents.leased")
    fleet.start_worker()
    run, _ = parked_after_first_step(fleet, agents, ttl=4)
    until(lambda: agents.app.lane("review").status().earliest_lease.seconds_left < 0)
    agents.app.lane("review").resume()
    with pytest.raises(RunBlocked, match=f'"sandbox" has expired.*layby retry {run.id}'):
        run.result(timeout=45)
    assert fleet.ledger.labels(run.id) == ["first"]

    fleet.cli("retry", run.id)
    assert run.result(timeout=45) == "done"
    assert history(fleet.ledger)[4:] == ["release 1", "acquire 2", "begin second", "check 2", "use 2", "release 2"]


def test_a_lease_that_fails_its_check_is_acquired_again_if_the_agent_allows_it(embedded, agents):
    run, box = parked_after_first_step(embedded, agents, on_expiry="reacquire")
    (embedded.ledger.folder / box).unlink()
    agents.app.lane("review").resume()
    assert run.result(timeout=45) == "done"
    assert history(embedded.ledger)[4:8] == ["check 1", "release 1", "acquire 2", "begin second"]
    assert embedded.ledger.repeated() == []


def test_a_lease_that_dies_inside_a_step_blocks_the_run_at_get(embedded, agents):
    ledger = embedded.ledger
    ledger.hold("before-second")
    run = agents.sandboxed.start()
    until(lambda: ledger.events("begin", label="second"))
    (ledger.folder / ledger.events("acquire")[0]["box"]).unlink()
    ledger.release("before-second")
    assert "failed its check" in reaches(run, "blocked").reason
    assert ledger.events("use", label="second") == []
    run.retry()
    assert run.result(timeout=45) == "done"
    assert history(ledger)[-2:] == ["use 2", "release 2"]


def test_a_secret_is_never_stored_and_is_acquired_afresh_after_each_resume(embedded, agents):
    run, box = parked_after_first_step(embedded, agents, secret=True)
    assert history(embedded.ledger)[-1] == "release 1"
    assert agents.app.lane("review").status().earliest_lease_expiry is None
    agents.app.lane("review").resume()
    assert run.result(timeout=45) == "done"
    assert history(embedded.ledger)[5:] == ["acquire 2", "begin second", "check 2", "use 2", "release 2"]
    stored = b"".join(path.read_bytes() for path in (embedded.folder / "home").rglob("*") if path.is_file())
    assert run.id.encode() in stored
    assert box.encode() not in stored


def test_a_lease_is_renewed_through_a_step_that_outlasts_its_ttl(embedded, agents):
    ledger = embedded.ledger
    ledger.hold("first")
    run = agents.sandboxed.start(ttl=4, renew=True)
    until(lambda: len(ledger.events("renew")) >= 2)
    ledger.release("first")
    assert run.result(timeout=45) == "done"
    assert len(ledger.events("acquire")) == 1


def test_cancelling_a_parked_run_releases_its_lease_although_the_lane_is_paused(fleet):
    agents = fleet.load("tests.support.agents.leased")
    fleet.start_worker()
    run, _ = parked_after_first_step(fleet, agents)
    fleet.cli("cancel", run.id)
    with pytest.raises(RunCancelled):
        run.result(timeout=45)
    assert history(fleet.ledger)[4:] == ["release 1"]


def test_a_failed_run_releases_its_lease_and_a_retry_acquires_another(embedded, agents):
    embedded.ledger.hold("fail")
    run = agents.sandboxed.start(fail=True)
    with pytest.raises(RunFailed, match="RuntimeError: told to"):
        run.result(timeout=45)
    assert history(embedded.ledger)[-1] == "release 1"
    embedded.ledger.release("fail")
    run.retry()
    assert run.result(timeout=45) == "done"
    assert history(embedded.ledger)[5:] == ["acquire 2", "begin second", "check 2", "use 2", "release 2"]
