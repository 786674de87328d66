import os
import signal

import pytest

from layby.control.status import fleet
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def shop(networked, open_shop, monkeypatch):
    monkeypatch.setenv("LAYBY_WORKER_TIMEOUT", "2")
    return open_shop(networked)


def test_a_silent_workers_task_is_in_flight_until_the_worker_is_lost_and_again_if_it_returns(shop):
    worker = shop.start_worker()
    shop.ledger.hold("job")
    sent = shop.tasks.job.delay("slow")
    until(shop.labels)
    worker.signal_group(signal.SIGSTOP)
    coordinator = shop.fleet.deployment().coordinator
    [last_heard] = [member.seen for member in coordinator.members()]
    lane = shop.mail.pause(wait=True, timeout=PATIENCE)
    assert coordinator.snapshot().now > last_heard + 2
    assert (lane.tasks, [task.id for task in lane.lost_tasks]) == ([], [sent.id])
    assert f"{sent.id} was lost with the worker {worker.name}@" in shop.fleet.cli("status").stdout

    worker.signal_group(signal.SIGCONT)
    until(lambda: shop.mail.status().state == "draining")
    shop.ledger.release("job")
    assert shop.mail.pause(wait=True, timeout=PATIENCE).lost_tasks == []


def test_a_task_is_no_longer_in_flight_however_it_ends(shop):
    shop.start_worker(slots=3)
    shop.ledger.hold("job")
    shop.tasks.broken.delay()
    shop.tasks.job.apply_async(["expired"], expires=-1)
    shop.tasks.job.apply_async(["overdue"], time_limit=1)
    revoked, _ = shop.tasks.job.delay("revoked"), shop.tasks.job.delay("killed")
    until(lambda: shop.labels() == ["killed", "overdue", "revoked"])
    os.kill(shop.ledger.events("begin", label="killed")[0]["pid"], signal.SIGKILL)
    revoked.revoke(terminate=True)
    lane = shop.mail.pause(wait=True, timeout=PATIENCE)
    assert (lane.in_flight, lane.lost_tasks, shop.labels("end")) == (0, [], [])
    shop.let_time_pass()


def test_a_lane_stays_draining_until_workers_have_reported_their_tasks_to_an_emptied_coordinator(shop):
    worker = shop.start_worker()
    shop.ledger.hold("job")
    shop.tasks.job.delay("slow")
    until(shop.labels)
    shop.mail.pause()
    worker.signal_group(signal.SIGSTOP)
    with shop.fleet.redis.client() as client:
        client.delete("layby")
    # Unlike `status`, this declares no worker lost, however slow the machine is.
    [lane] = fleet.wait_until_drained(shop.fleet.deployment(), ["mail"], timeout=0).lanes
    assert (lane.state, lane.tasks, lane.tasks_unheard) == ("draining", [], True)

    worker.signal_group(signal.SIGCONT)
    until(lambda: not shop.mail.status().tasks_unheard)
    assert [task.name for task in shop.mail.status().tasks] == ["job"]
    shop.ledger.release("job")
    shop.mail.pause(wait=True, timeout=PATIENCE)


def test_tasks_wait_in_the_broker_during_a_coordinator_outage_and_obey_a_pause_given_in_it(shop, monkeypatch):
    with Proxy(shop.fleet.redis.port) as link:
        monkeypatch.setenv("LAYBY_COORDINATOR_URL", f"redis://127.0.0.1:{link.port}/0")
        worker = shop.start_worker()
        shop.ledger.hold("job")
        shop.tasks.job.delay("running")
        until(shop.labels)
        link.cut()
        shop.tasks.job.delay("held")
        shop.tasks.job.apply_async(["other"], queue="billing")
        until(lambda: "starts no tasks for now" in worker.log() and shop.inspect().active_queues().popitem()[1] == [])
        until(lambda: shop.waiting("mail") == shop.waiting("billing") == 1)
        shop.ledger.release("job")
        until(lambda: shop.labels("end"))
        shop.fleet.cli("pause", "mail", exit_code=3)
        assert shop.labels() == ["running"]

        link.mend()
        shop.finishes(["running", "other"])
        shop.mail.resume()
        shop.finishes(["running", "other", "held"])


def test_a_worker_that_loses_its_broker_still_reports_its_tasks_and_runs_each_once(shop, broker, pool):
    shop.start_worker(pool=pool)
    shop.ledger.hold("job")
    labels = [f"job{number}" for number in range(5)]
    for label in labels:
        shop.tasks.job.delay(label)
    until(lambda: len(shop.labels()) == 2 and shop.fetched() == 3)
    broker.drop_connections()
    assert shop.mail.pause().in_flight == 2
    shop.ledger.release("job")
    shop.mail.pause(wait=True, timeout=PATIENCE)
    shop.let_time_pass()
    assert shop.labels() == labels[:2]
    shop.mail.resume()
    shop.finishes(labels)
