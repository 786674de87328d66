"""Keeps a worker's Celery consumer off the queues of paused lanes, and turns wake messages into claims."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery import Celery, bootsteps

from layby.broker_config.coordinator import is_held
from layby.broker_config.hints import WAKE_TASK
from layby.workers import control_commands
from layby.workers.service import Service

_RECONCILE_EVERY = 1.0


class LaneConsumer(bootsteps.StartStopStep):  # type: ignore[misc]
    """It starts before the first fetch, and again after each reconnect."""

    requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.control:Control")

    def start(self, consumer: Any) -> None:
        self._service: Service = consumer.controller.layby
        self._consumer = consumer
        consumer.layby_reconcile = self._reconcile
        control_commands.expose_tickets(consumer)
        self._reconcile()
        self._service.consumer_rounds = 0
        # Without an event loop the timer has a thread of its own, and only the main one may touch the consumer.
        self._timer = consumer.timer.call_repeatedly(_RECONCILE_EVERY, consumer.call_soon, (self._reconcile,))

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        self._service.feed.connected(hub)
        self._service.dispatcher.wake()

    def stop(self, consumer: Any) -> None:
        if hasattr(self, "_timer"):
            self._timer.cancel()
            self._service.consumer_rounds = None
            self._service.feed.disconnected()

    shutdown = stop

    def _reconcile(self) -> None:
        consumer, service = self._consumer, self._service
        if service.consumer_rounds is not None:
            service.consumer_rounds += 1
        if consumer.task_consumer is None:
            return
        for lane in service.lanes:
            held = is_held(service.held, lane)
            consumed = any(queue.name == lane for queue in consumer.task_consumer.queues)
            if held and consumed:
                consumer.cancel_task_queue(lane)
            elif not held and not consumed:
                consumer.add_task_queue(lane)


def register_wake_task(celery: Celery) -> None:
    @celery.task(name=WAKE_TASK, ignore_result=True, shared=False, lazy=False, Strategy=staticmethod(_wake_strategy))  # type: ignore[untyped-decorator]
    def wake() -> None:
        """Never run: its strategy handles the message on arrival."""


def _wake_strategy(task: Any, app: Celery, consumer: Any, **_: Any) -> Callable[..., None]:
    def on_message(message: Any, *_: Any) -> None:
        # Acknowledged at once, so a worker never holds a message that it would have to hand back.
        message.ack()
        consumer.controller.layby.dispatcher.wake(only_us=True)

    return on_message
