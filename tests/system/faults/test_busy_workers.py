"""A worker keeps its runs while a step holds the interpreter's lock, and loses them at once when its process dies."""

import fcntl
import os
import signal
from contextlib import contextmanager

import psutil
import pytest

from tests.support.waiting import until

# No test lasts this long, so a run that moves to another worker has not waited for the timeout.
LONG_TIMEOUT = {"LAYBY_WORKER_TIMEOUT": "3600"}


@contextmanager
def holding_the_lock(fleet, agents):
    with (fleet.ledger.folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        run = agents.holds.start()
        until(lambda: fleet.ledger.events("begin", label="hold"))
        yield run


def test_a_busy_worker_keeps_its_runs_keeps_the_lane_draining_and_passes_its_probe(fleet, pool, tmp_path):
    agents, alive = fleet.load("tests.support.agents.forking"), tmp_path / "alive"
    busy = fleet.start_worker(pool=pool, env={"LAYBY_LIVENESS_FILE": str(alive)})
    with holding_the_lock(fleet, agents) as run:
        fleet.start_worker()
        fleet.outlast_worker_timeout(busy)
        assert agents.app.lane("review").pause().state == "draining"
        os.utime(alive, (0, 0))
        until(lambda: alive.stat().st_mtime)
    agents.app.lane("review").resume()
    assert (run.result(timeout=45), fleet.ledger.repeated()) == ("held", [])


@pytest.mark.parametrize("fault", ["busy for too long", "frozen", "cut off"])
def test_a_busy_worker_loses_its_runs_if_it_is_busy_for_too_long_frozen_or_cut_off(networked, redis_link, fault):
    agents = networked.load("tests.support.agents.forking")
    bound = {"LAYBY_BUSY_TIMEOUT": "3"} if fault == "busy for too long" else {}
    busy = networked.start_worker(env=redis_link.env | bound)
    with holding_the_lock(networked, agents) as run:
        if fault == "frozen":
            os.kill(busy.pid, signal.SIGSTOP)
        elif fault == "cut off":
            redis_link.stall()
        other = networked.start_worker()
        assert run.result(timeout=45) == "held"
    assert [each["group"] for each in networked.ledger.events("end")][:1] == [other.pid]
    assert ("LAYBY_BUSY_TIMEOUT, which is 3s" in busy.log()) == bool(bound)


def test_the_runs_of_a_killed_process_move_without_a_timeout(fleet, pool):
    """The process that runs the step is killed: the worker itself with threads, and a pool process with prefork."""
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    fleet.start_workers(2, pool=pool, env=LONG_TIMEOUT)
    ledger.hold("review1")
    run = agents.review.start()
    [first] = until(lambda: ledger.events("begin", label="review1"))
    os.kill(first["pid"], signal.SIGKILL)
    ledger.release("review1")
    assert (run.result(timeout=45), ledger.repeated()) == (3, [(run.id, "review1")])


def test_in_embedded_mode_the_runs_of_a_killed_process_group_move_without_a_timeout(embedded, pool):
    agents, ledger = embedded.load("tests.support.agents.chains"), embedded.ledger
    victim = embedded.start_worker(pool=pool, env=LONG_TIMEOUT)
    ledger.hold("review1")
    run = agents.review.start()
    until(lambda: ledger.events("begin", label="review1"))
    victim.kill()
    ledger.release("review1")
    embedded.start_worker(env=LONG_TIMEOUT)
    assert (run.result(timeout=45), ledger.repeated()) == (3, [(run.id, "review1")])


def test_a_killed_worker_hands_its_runs_on_even_after_its_companion_was_killed_once(embedded, pool):
    agents, ledger = embedded.load("tests.support.agents.chains"), embedded.ledger
    victim = embedded.start_worker("--concurrency", "1", pool=pool, env=LONG_TIMEOUT)
    ledger.hold("review1")
    run = agents.review.start()
    [step] = until(lambda: ledger.events("begin", label="review1"))

    def companions():
        return [each for each in psutil.Process(victim.pid).children() if each.pid != step["pid"]]

    [first] = companions()
    first.kill()
    until(lambda: companions() not in ([], [first]))
    family = psutil.Process(victim.pid).children()
    victim.process.kill()

    until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family))
    assert (run.status().state, embedded.json("status")["workers"]) == ("queued", [])
    ledger.release("review1")
    embedded.start_worker(env=LONG_TIMEOUT)
    assert run.result(timeout=45) == 3
