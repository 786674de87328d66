import random

import pytest
from celery import chain, chord

from layby import DrainTimeout
from layby.control.telemetry import meters
from tests.support.waiting import PATIENCE, until


def check_that_fetched_tasks_wait(shop):
    shop.ledger.hold("job")
    labels = [f"job{number}" for number in range(9)]
    for label in labels:
        shop.tasks.job.delay(label)
    until(lambda: len(shop.labels()) == 2 and shop.fetched() == 7)
    shop.mail.pause()
    shop.ledger.release("job")
    shop.mail.pause(wait=True, timeout=PATIENCE)
    until(lambda: len(shop.labels("end")) >= 2)
    shop.let_time_pass()
    assert shop.labels() == labels[:2], "a task started on a paused lane"
    shop.mail.resume()
    shop.finishes(labels)


def test_the_gate_alone_holds_prefetched_tasks_on_a_worker_that_missed_the_broadcast(networked, open_shop, pool):
    shop = open_shop(networked)
    shop.start_worker(pool=pool, module="tests.support.agents.deaf_shop")
    check_that_fetched_tasks_wait(shop)


def test_the_check_for_late_starts_fails_on_a_worker_that_only_leaves_the_queue(networked, open_shop):
    shop = open_shop(networked)
    shop.start_worker(module="tests.support.agents.gateless_shop")
    with pytest.raises(AssertionError, match="a task started on a paused lane"):
        check_that_fetched_tasks_wait(shop)


def test_prefetched_tasks_wait_with_the_embedded_coordinator_too(embedded, open_shop):
    shop = open_shop(embedded)
    shop.start_worker()
    check_that_fetched_tasks_wait(shop)


def test_no_kind_of_task_starts_on_a_paused_lane_and_each_runs_once_afterwards(networked, open_shop, pool):
    shop = open_shop(networked)
    tasks, ledger = shop.tasks, shop.ledger
    first = shop.start_worker(pool=pool, slots=3)
    ledger.hold("job")
    tasks.flaky.delay()
    chained = chain(tasks.job.si("link0"), tasks.job.si("link1")).delay()
    gathered = chord([tasks.job.si("part0")], tasks.gather.s()).delay()
    until(lambda: len(shop.labels()) == 3)
    tasks.job.apply_async(["timed"], countdown=1)
    tasks.careful.delay("careful")
    tasks.job.delay("fetched")
    tasks.metered.delay("metered0"), tasks.metered.delay("metered1")
    until(lambda: shop.fetched() == 5)

    lane = shop.mail.pause()
    assert (lane.state, lane.in_flight) == ("draining", 3)
    ledger.release("job")
    assert shop.mail.pause(wait=True, timeout=PATIENCE).in_flight == 0
    before = ["flaky0", "link0", "part0"]
    assert shop.labels("end") == before
    tasks.job.delay("late")
    until(lambda: shop.fetched() == 0, "the worker to hand everything back")
    shop.let_time_pass()
    # The worker has returned every task to the broker, so killing it must lose none.
    first.kill()
    shop.start_worker(pool=pool)
    shop.let_time_pass()
    assert shop.labels() == before

    shop.mail.resume()
    held = ["flaky1", "link1", "gather", "timed", "careful", "fetched", "metered0", "metered1", "late"]
    shop.finishes([*before, *held])
    assert [each["label"] for each in ledger.events("begin") if each["retries"]] == ["flaky1"]
    assert (chained.get(PATIENCE), gathered.get(PATIENCE)) == ("link1", ["part0"])


def test_tasks_from_beat_wait_for_the_resume(networked, open_shop):
    shop = open_shop(networked, beat_schedule={"tick": {"task": "job", "schedule": 0.2, "args": ["tick"]}})
    shop.mail.pause(create=True)
    shop.start_worker("--beat")
    until(lambda: shop.waiting("mail") >= 3)
    shop.let_time_pass()
    assert shop.labels() == []
    shop.mail.resume()
    until(lambda: len(shop.labels()) >= 3)


def test_a_task_goes_back_only_to_the_queue_that_it_came_from(networked, open_shop):
    shop = open_shop(networked)
    shop.start_worker(pool="threads", slots=1)
    shop.ledger.hold("job")
    shop.tasks.job.delay("first")
    until(shop.labels)
    shop.tasks.job.apply_async(["news"], queue="press", routing_key="news.today")
    until(lambda: shop.waiting("archive") == shop.waiting("press") == 0 and shop.fetched())
    shop.tasks.app.lane("archive").pause()
    until(lambda: shop.waiting("archive") == 1)
    shop.ledger.release("job")
    shop.finishes(["first", "news"])
    shop.tasks.app.lane("archive").resume()
    shop.finishes(["first", "news", "news"])


def test_rapid_pausing_and_a_restart_under_load_lose_no_task_and_repeat_none(networked, open_shop, pool):
    shop, rng = open_shop(networked), random.Random(3)
    leaving, _ = shop.start_worker(pool=pool), shop.start_worker(pool=pool)
    labels = [f"job{number}" for number in range(200)]
    for label in labels:
        rng.choice([shop.tasks.job, shop.tasks.careful]).delay(label, seconds=0.01)
    for turn in range(25):
        if turn == 12:
            leaving.process.terminate()
        seen = len(shop.labels())
        if rng.random() < 0.5:
            shop.mail.pause(wait=True, timeout=PATIENCE)
            assert shop.labels() == shop.labels("end")
        else:
            shop.mail.pause()
        shop.mail.resume()
        if rng.random() < 0.5:
            until(lambda seen=seen: len(shop.labels()) > min(seen, 150))
    assert leaving.process.wait(PATIENCE) == 0
    shop.finishes(labels)


def test_the_drain_metric_waits_for_plain_tasks(embedded, open_shop):
    shop, coordinator = open_shop(embedded), embedded.deployment().coordinator
    shop.start_worker(pool="threads")
    shop.ledger.hold("job")
    shop.tasks.job.delay("slow")
    until(shop.labels)

    def drained():
        return set(meters.histograms(coordinator).get("drain", {}))

    shop.mail.pause()
    # Once the worker has timed the drain of a later pause, it has looked at every earlier one.
    for idle_lane in ("billing", "archive"):
        shop.tasks.app.lane(idle_lane).pause()
        until(lambda lane=idle_lane: lane in drained())
    assert drained() == {"billing", "archive"}
    shop.ledger.release("job")
    until(lambda: "mail" in drained())


def test_status_names_running_tasks_and_says_that_they_have_no_checkpoints(networked, open_shop):
    shop = open_shop(networked)
    worker = shop.start_worker()
    shop.ledger.hold("job")
    sent = shop.tasks.job.delay("slow")
    until(shop.labels)
    with pytest.raises(DrainTimeout, match=f'task "job" {sent.id}, on {worker.name}@'):
        shop.mail.pause(timeout=0.1)
    output = networked.cli("status").stdout
    assert "have no checkpoints" in output and sent.id in output
    lanes = {lane["name"]: lane for lane in networked.json("status")["lanes"]}
    assert list(lanes) == ["archive", "billing", "mail", "press", "review"]
    assert (lanes["mail"]["state"], lanes["mail"]["in_flight"]) == ("draining", 1)
    assert [(task["id"], task["checkpointed"]) for task in lanes["mail"]["tasks"]] == [(sent.id, False)]
