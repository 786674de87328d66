"""The embedded transport through kombu's own interface, and the wake-ups that are sent over either broker."""

import itertools
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from kombu import Exchange, Queue

from layby.broker_config.broker.celery_app import make_celery
from layby.broker_config.broker.wakeups import LOOK_COMMAND, WAKE_TASK, Wakeups
from layby.broker_config.settings import Settings
from tests.support.waiting import until

JOBS = Queue("jobs", Exchange("jobs"), "jobs")
NEWS = Exchange("news", "fanout")


@pytest.fixture
def connect():
    """Opens a connection of a Celery app, by default one on the embedded broker."""
    with ExitStack() as stack:
        yield lambda celery=None: stack.enter_context((celery or make_celery(Settings.load())).connection_for_write())


def on_redis(server, namespace=""):
    return make_celery(Settings.load(broker_url=server.url, store_url="s3://unused", namespace=namespace))


def send(connection, *bodies, exchange=JOBS.exchange):
    producer = connection.Producer()
    for body in bodies:
        producer.publish(body, exchange=exchange, routing_key="jobs", declare=[JOBS, exchange], serializer="json")


def take_all(connection, queue=JOBS):
    bound = queue(connection.default_channel)
    return list(iter(lambda: bound.get(no_ack=True, accept=["json"]), None))


def listen(connection, exchange):
    """Returns a function that waits until a given number of broadcasts has arrived."""
    heard = []
    queue = Queue(secrets.token_hex(6), exchange)
    connection.Consumer([queue], callbacks=[lambda body, _: heard.append(body)], no_ack=True).consume()

    def has_heard(count):
        with suppress(TimeoutError):
            connection.drain_events(timeout=0.05)
        return len(heard) >= count and heard

    return lambda count: until(lambda: has_heard(count))


def test_messages_wait_in_order_after_their_sender_has_gone(connect):
    sender = connect()
    send(sender, {"text": "\u00e9'\0"}, 2, 3)
    sender.release()
    receiver = connect()
    assert JOBS(receiver.default_channel).queue_declare(passive=True).message_count == 3
    assert take_all(receiver, Queue("other")) == []
    assert [message.payload for message in take_all(receiver)] == [{"text": "\u00e9'\0"}, 2, 3]


def test_each_message_goes_to_one_of_several_consumers(connect):
    send(connect(), *range(200))
    with ThreadPoolExecutor(4) as pool:
        taken = itertools.chain(*pool.map(take_all, [connect() for _ in range(4)]))
    assert sorted(message.payload for message in taken) == list(range(200))


def test_a_message_that_is_handed_back_or_never_acknowledged_returns(connect):
    send(connect(), 1, 2, 3)
    consumer = connect()
    done, handed_back, _ = (JOBS(consumer.default_channel).get(accept=["json"]) for _ in range(3))
    done.ack()
    handed_back.requeue()
    consumer.release()
    assert [message.payload for message in take_all(connect())] == [2, 3]


def test_purging_empties_the_queue(connect):
    send(connect(), 1, 2)
    assert JOBS(connect().default_channel).purge() == 2
    assert take_all(connect()) == []


def test_a_broadcast_reaches_every_listener_but_none_that_joins_later(connect):
    early, elsewhere = listen(connect(), NEWS), listen(connect(), Exchange("other", "fanout"))
    send(connect(), 1, exchange=NEWS)
    late = listen(connect(), NEWS)
    send(connect(), 2, 3, exchange=NEWS)
    send(connect(), 4, exchange=Exchange("other", "fanout"))
    assert (early(3), late(2), elsewhere(1)) == ([1, 2, 3], [2, 3], [4])


def test_celerys_own_variable_does_not_redirect_the_broker(connect, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    assert connect().transport.driver_name == "sqlite"


def test_wakeups_arrive_as_a_task_and_a_control_command(connect):
    celery = make_celery(Settings.load())
    heard, wakeups = listen(connect(celery), celery.control.mailbox.exchange), Wakeups(lambda: celery)
    wakeups.wake_one("review")
    wakeups.wake_all(7, ["review"])
    assert [message.headers["task"] for message in take_all(connect(celery), Queue("review"))] == [WAKE_TASK]
    assert heard(1) == [{"method": LOOK_COMMAND, "arguments": {"number": 7, "held": ["review"]}}]


def test_a_wakeup_stays_in_its_namespace_survives_a_restart_and_is_dropped_in_an_outage(connect, redis_server):
    wakeups = Wakeups(lambda: on_redis(redis_server, "one"))
    wakeups.wake_one("review")
    redis_server.kill()
    redis_server.start()
    wakeups.wake_one("review")
    for namespace, count in [("", 0), ("two", 0), ("one", 1)]:
        with on_redis(redis_server, namespace).connection_for_write() as connection:
            assert len(take_all(connection, Queue("review"))) == count
    redis_server.kill()
    wakeups.wake_one("review")
    assert redis_server.start().client().keys() == []
