"""Workers that are killed, frozen or cut off, and workers that only seem to be."""

import signal
import time

import pytest

from layby import RunBlocked
from layby.checkpoints.format.run_objects import journal_of
from tests.support.fleet import reaches
from tests.support.waiting import until


def stopped_in_step(fleet, agents, count=1, label="review1"):
    fleet.ledger.hold(label)
    runs = agents.review.start_many([{}] * count)
    until(lambda: len(fleet.ledger.events("begin", label=label)) == count)
    return runs


def journal(fleet, run):
    deployment = fleet.deployment()
    pages = journal_of(deployment.store, deployment.coordinator.get([run.id])[0].run)
    return pages.read_range(1, pages.last_number())


def test_a_killed_workers_runs_carry_on_elsewhere_and_only_its_steps_in_flight_repeat(fleet, pool):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    victim = fleet.start_worker("--concurrency", "3", pool=pool)
    runs = stopped_in_step(fleet, agents, 3)
    # The worker has no free slot, but fetches the wake-up messages of these runs. They are lost when it is killed.
    waiting = [agents.review.start() for _ in range(3)]
    victim.kill()
    ledger.release("review1")
    fleet.start_worker(pool=pool)

    assert [run.result(timeout=45) for run in runs + waiting] == [3] * 6
    assert ledger.repeated() == sorted((run.id, "review1") for run in runs)
    for run in runs:
        first, second = ledger.events("begin", run=run.id, label="review1")
        assert (first["key"], first["attempt"]) == (second["key"], second["attempt"])


def test_a_killed_idle_worker_strands_no_run_and_disappears_from_status(fleet):
    agents = fleet.load("tests.support.agents.chains")
    victim, survivor = fleet.start_workers(2)
    victim.signal_group(signal.SIGSTOP)
    runs = [agents.review.start() for _ in range(6)]
    victim.kill()
    assert [run.result(timeout=45) for run in runs] == [3] * 6
    assert fleet.ledger.repeated() == []
    until(lambda: [each["name"].partition("@")[0] for each in fleet.json("status")["workers"]] == [survivor.name])


def test_a_drain_waits_for_a_silent_worker_and_then_names_its_steps_as_lost(fleet):
    agents = fleet.load("tests.support.agents.chains")
    victim = fleet.start_worker(env={"LAYBY_WORKER_TIMEOUT": "8"})
    [run] = stopped_in_step(fleet, agents)
    victim.kill()
    lane = agents.app.lane("review").pause()
    assert (lane.state, lane.in_flight) == ("draining", 1)

    [drained] = fleet.json("pause", "review", "--wait")["lanes"]
    assert drained["state"] == "paused"
    assert [(lost["run"], lost["step"]) for lost in drained["lost"]] == [(run.id, "review1")]


def check_that_the_zombie_is_fenced(fleet, agents, zombie, lose, come_back):
    """The zombie is a worker that comes back after its run was taken over. It must record and start nothing."""
    ledger = fleet.ledger
    [run] = stopped_in_step(fleet, agents)
    lose()
    replacement = fleet.start_worker("--name", zombie.name, wait=False)
    until(lambda: ledger.events("begin", label="review1", group=replacement.pid))
    ledger.hold("review2")
    ledger.release("review1")
    until(lambda: ledger.events("begin", label="review2"))
    until(lambda: len(run.show().steps) == 2)
    before = journal(fleet, run)

    come_back()
    until(lambda: ledger.events("end", label="review1", group=zombie.pid))
    until(lambda: "taken over" in zombie.log())
    assert journal(fleet, run) == before
    ledger.release("review2")
    assert run.result(timeout=45) == 3
    assert [each["group"] for each in ledger.events("begin", label="review2")] == [replacement.pid]

    assert replacement.stop() == 0
    assert agents.review.start().result(timeout=45) == 3


def test_a_frozen_worker_that_thaws_records_nothing_starts_nothing_and_goes_back_to_work(fleet, pool):
    agents = fleet.load("tests.support.agents.chains")
    zombie = fleet.start_worker(pool=pool)
    freeze, thaw = (lambda: zombie.signal_group(signal.SIGSTOP)), (lambda: zombie.signal_group(signal.SIGCONT))
    check_that_the_zombie_is_fenced(fleet, agents, zombie, freeze, thaw)


@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_worker_cut_off_from_redis_is_fenced_by_the_store_and_goes_back_to_work(networked, redis_link, fault):
    agents = networked.load("tests.support.agents.chains")
    zombie = networked.start_worker(env=redis_link.env)
    check_that_the_zombie_is_fenced(networked, agents, zombie, getattr(redis_link, fault), redis_link.mend)


def test_a_step_that_outlasts_every_timeout_runs_once(networked, pool):
    agents = networked.load("tests.support.agents.short_visibility_timeout")
    workers = networked.start_workers(2, pool=pool)
    [run] = stopped_in_step(networked, agents)
    networked.outlast_worker_timeout(workers[0], times=2.5)
    networked.ledger.release("review1")
    assert run.result(timeout=45) == 3
    assert networked.ledger.repeated() == []


def test_a_run_that_kills_its_process_is_blocked_after_three_crashes_and_its_neighbours_complete(fleet, pool):
    agents, ledger = fleet.load("tests.support.agents.deadly"), fleet.ledger
    for barrier in ("poison", "before-poison", "review1"):
        ledger.hold(barrier)
    killer, neighbours = agents.deadly.start(), agents.review.start_many([{}] * 2)
    worker = fleet.start_worker(pool=pool)
    until(lambda: len(ledger.in_flight()) == 3)
    ledger.release("before-poison")

    def supervised_until_blocked():
        nonlocal worker
        if worker.process.poll() is not None:
            worker = fleet.start_worker(pool=pool, wait=False)
        # The other runs stay in one step through the first two crashes, so they become suspects too.
        if len(ledger.events("begin", label="poison")) >= 2 and ledger.is_held("review1"):
            ledger.release("review1")
        return killer.status().state == "blocked"

    until(supervised_until_blocked, timeout=90)
    with pytest.raises(RunBlocked, match=r'died 3 times.*"poison".*layby retry'):
        killer.result()
    assert ledger.labels(killer.id) == ["safe", "poison", "poison", "poison"]
    until(lambda: supervised_until_blocked() and all(run.status().state == "completed" for run in neighbours))

    ledger.release("poison")
    killer.retry()
    assert killer.result(timeout=45) == "harmless"


def test_a_run_of_an_unknown_agent_waits_untouched_for_a_worker_that_knows_it(fleet):
    agents = fleet.load("tests.support.agents.deadly")
    fleet.start_worker(module="tests.support.agents.chains")
    run = agents.deadly.start()
    revision = fleet.deployment().coordinator.get([run.id])[0].revision
    assert agents.review.start().result(timeout=45) == 3
    assert 'waiting for a worker on this lane that knows the agent "deadly"' in fleet.cli("status").stdout
    assert fleet.deployment().coordinator.get([run.id])[0].revision == revision

    fleet.start_worker()
    assert run.result(timeout=45) == "harmless"


def test_clocks_that_are_wrong_by_minutes_lose_no_worker_expire_no_lease_and_shorten_no_sleep(networked):
    agents, ledger = networked.load("tests.support.agents.wrong_clock"), networked.ledger
    skewed = [
        networked.start_worker("--concurrency", "2", env={"TEST_CLOCK_OFFSET": offset}) for offset in ("600", "-600")
    ]
    ledger.hold("first")
    leased = agents.sandboxed.start_many([{"ttl": 200}] * 4)
    until(lambda: len(ledger.events("use")) == 4)
    networked.outlast_worker_timeout(skewed[0])
    agents.app.lane("review").pause()
    ledger.release("first")
    for run in leased:
        reaches(run, "paused")

    began = time.time()
    sleepers = agents.timed.start_many([{}] * 4)
    agents.app.lane("review").resume()
    assert [run.result(timeout=45) for run in leased] == ["done"] * 4
    for before, after in [run.result(timeout=45) for run in sleepers]:
        assert began - 1 < before <= after - 2.9 < time.time()
    assert (ledger.repeated(), len(ledger.events("acquire"))) == ([], 4)
