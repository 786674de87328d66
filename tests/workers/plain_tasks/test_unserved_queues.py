import json

from layby.broker_config.broker import backlog
from tests.support.waiting import PATIENCE, until


def not_ok(fleet, exit_code):
    findings = fleet.json("doctor", exit_code=exit_code)["findings"]
    return {each["check"]: each for each in findings if each["level"] != "ok"}


def test_a_task_on_a_queue_without_a_worker_shows_until_one_serves_it(fleet, open_shop):
    shop = open_shop(fleet)
    shop.start_worker("-Q", "mail,billing,review")
    shop.ledger.hold("job")
    # These are more tasks than the worker fetches, so that a queue that is served has a backlog too.
    for number in range(12):
        shop.tasks.job.delay(f"served{number}")
    for label in ("one", "two"):
        shop.tasks.job.apply_async([label], queue="mial", priority=6)

    until(lambda: fleet.json("status")["unserved_queues"] == {"mial": 2})
    assert '2 messages are waiting in the queue "mial", which no worker serves.' in fleet.cli("status").stdout
    assert {check: each["fix"][-7:] for check, each in not_ok(fleet, 0).items()} == {"queue mial": "-Q mial"}

    shop.ledger.release("job")
    second = shop.start_worker("-Q", "mial")
    until(lambda: {"one", "two"} <= set(shop.labels("end")))
    assert (shop.tasks.app.status().unserved_queues, not_ok(fleet, 0)) == ({}, {})

    assert second.stop() == 0
    shop.tasks.job.apply_async(["three"], queue="mial")
    until(lambda: shop.tasks.app.lane("mial").status().notes)
    assert fleet.cli("status").stdout.count('1 message is waiting in the queue "mial"') == 1
    assert "Messages in its queue: 1." in not_ok(fleet, 1)["lane mial"]["detail"]
    shop.tasks.app.lane("mial").pause(wait=True, timeout=PATIENCE)
    assert not_ok(fleet, 0)["lane mial"]["level"] == "warning"


def test_status_and_doctor_report_a_run_whose_lane_no_worker_serves(embedded, open_shop):
    shop = open_shop(embedded)
    shop.start_worker("-Q", "mail")
    shop.tasks.review.start()

    assert "review: 1 run is waiting for a worker on this lane" in embedded.cli("status").stdout
    assert embedded.json("status")["unserved_queues"] == {}
    assert {check: each["level"] for check, each in not_ok(embedded, 1).items()} == {"lane review": "problem"}


def test_on_redis_only_lists_of_tasks_under_the_apps_prefix_count(networked, open_shop, monkeypatch):
    shop, redis = open_shop(networked), networked.redis.client()
    options = shop.tasks.connection_settings.broker_transport_options
    shop.configure(broker_transport_options={**options, "global_keyprefix": "s:"})
    shop.start_worker()
    task = json.dumps({"headers": {"task": "job"}})
    for key, value in {"s:foreign": task, "other": task, "s:log": b"\xff", "s:numbers": 1}.items():
        redis.lpush(key, value)
    assert networked.json("status")["unserved_queues"] == {"foreign": 1}

    monkeypatch.setattr(backlog, "_QUICK_SCANS", 0)
    assert shop.tasks.app.status().unserved_queues == {}
    assert [each.check for each in shop.tasks.app.doctor() if each.level != "ok"] == ["queue foreign"]
