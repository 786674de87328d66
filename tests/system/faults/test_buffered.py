"""Repeats the main fault tests with `durability="buffered"`, and tests the faults that only such runs can meet."""

import signal

import pytest

from tests.support.waiting import until
from tests.system.end_to_end.test_pause import check_that_only_admitted_steps_start
from tests.system.faults import test_lost_workers, test_redis_outages, test_shutdown, test_store_outages


@pytest.fixture(autouse=True)
def buffered(isolated, monkeypatch):
    monkeypatch.setenv("TEST_DURABILITY", "buffered")


def commits_never_reach_the_store(method, path, body):
    return "down" if method == "PUT" and b'"type":"step"' in body else None


def test_no_step_starts_after_a_pause(networked):
    agents = networked.load("tests.support.agents.chains")
    networked.start_worker()
    check_that_only_admitted_steps_start(networked, agents)


def test_a_kill_repeats_only_the_steps_in_flight(fleet):
    test_lost_workers.test_a_killed_workers_runs_carry_on_elsewhere_and_only_its_steps_in_flight_repeat(
        fleet, "threads"
    )


def test_a_worker_that_thaws_after_a_takeover_records_nothing(networked):
    test_lost_workers.test_a_frozen_worker_that_thaws_records_nothing_starts_nothing_and_goes_back_to_work(
        networked, "prefork"
    )


def test_a_shutdown_repeats_nothing(networked):
    test_shutdown.test_a_signalled_worker_finishes_its_steps_and_its_runs_move_on_with_nothing_repeated(
        networked, "threads", signal.SIGTERM
    )


def test_holds_and_runs_survive_a_restart_of_redis_with_older_data(networked):
    test_redis_outages.test_holds_runs_and_owners_survive_whatever_redis_forgets(
        networked, test_redis_outages.restart_with_older_data, "threads"
    )


def test_a_drain_waits_for_the_store(networked, store_link):
    test_store_outages.test_a_drain_is_not_over_until_the_last_result_is_in_the_store(networked, store_link)


def test_the_new_owner_adopts_the_steps_that_never_reached_the_store(networked, store_link):
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    victim = networked.start_worker(env=store_link.env)
    store_link.fault = commits_never_reach_the_store
    ledger.hold("review1")
    run = agents.review.start()
    until(lambda: ledger.events("begin", label="review1"))
    victim.kill()
    assert run.show().steps == []
    ledger.release("review1")
    networked.start_worker()
    assert run.result(timeout=45) == 3
    assert ledger.labels(run.id) == ["review0", "review1", "review1", "review2"]


def test_no_step_starts_while_a_commit_is_late_for_the_store(networked, store_link):
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    worker = networked.start_worker(env=store_link.env)
    store_link.fault = commits_never_reach_the_store
    run = agents.review.start(steps=20, seconds=0.1)
    until(store_link.faults)
    networked.outlast_worker_timeout(worker, times=0.75)
    assert len(ledger.labels(run.id)) <= 11
    store_link.mend()
    assert (run.result(timeout=45), ledger.repeated()) == (20, [])


def test_commits_reach_the_store_during_a_long_step(embedded):
    agents = embedded.load("tests.support.agents.chains")
    embedded.start_worker()
    embedded.ledger.hold("review2")
    run = agents.review.start()
    until(lambda: len(run.show().steps) == 2)
    until(lambda: [step.step for step in run.show().in_flight] == ["review2"])
