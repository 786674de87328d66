"""Records which queue each task's message came from, and can return the message to that queue unchanged."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kombu.transport import virtual

from layby.workers.process.lane_queues import lane_of

_ORIGIN = "layby_origin"


def mark_origins(task_consumer: Any) -> None:
    """Make the consumer write the queue on each message, since its exchange and routing key may match several."""
    consume, receive = task_consumer._basic_consume, task_consumer._receive_callback

    def consume_marking(queue: Any, *args: Any, **options: Any) -> Any:
        task_consumer._receive_callback = functools.partial(_mark, [queue.name, lane_of(queue)], receive)
        return consume(queue, *args, **options)

    task_consumer._basic_consume = consume_marking


def origin(message: Any) -> tuple[str, str]:
    """The queue that the message came from, and that queue's lane, which is empty if it has none."""
    queue, lane = message.delivery_info.get(_ORIGIN, ("", ""))
    return queue, lane


def put_back(message: Any, queue: str) -> None:
    channel, tag = message.channel, message.delivery_tag
    if not isinstance(channel, virtual.Channel):
        message.requeue()
        return
    route = message.delivery_info
    # On Redis and SQLite, kombu routes a returned message again, and would copy it to every queue that matches.
    if list(channel._lookup(route["exchange"], route["routing_key"])) != [queue]:
        route.update(exchange="", routing_key=queue)
        channel.qos.append(message, tag)
    if hasattr(channel.qos, "restore_by_tag"):
        # On Redis, `requeue` would put it at the back of the queue.
        channel.qos.restore_by_tag(tag)
        virtual.QoS.ack(channel.qos, tag)
    else:
        message.requeue()


def put_back_late_arrivals(channel: Any, queue: str) -> None:
    """Return any message that still arrives from a queue that the consumer has left. On Redis, a fetch may be open."""

    def on_arrival(raw: Any) -> None:
        message = channel.Message(raw, channel=channel)
        channel.qos.append(message, message.delivery_tag)
        put_back(message, queue)

    if isinstance(channel, virtual.Channel):
        channel.connection._callbacks[queue] = on_arrival


def _mark(origin: list[str], receive: Callable[[Any], Any], message: Any) -> Any:
    message.delivery_info[_ORIGIN] = origin
    return receive(message)
