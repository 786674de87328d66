"""The gate for plain Celery tasks.

A task that Celery would hand to its pool waits here, in the worker's main process, until a slot is free and the gate
admits it. Until then its message is not acknowledged, so on a paused lane it goes back to the broker as it came.
"""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from celery.worker import state

from layby.broker_config.coordinator.data import is_held
from layby.control.deployment import Deployment
from layby.control.log.control_log import CONTROL_LOG
from layby.control.rules.holds import ask_gate
from layby.errors import LaybyError
from layby.workers.plain_tasks import messages
from layby.workers.plain_tasks.in_flight import PlainTask, TasksInFlight
from layby.workers.plain_tasks.pool import PlainPool
from layby.workers.plain_tasks.revocations import PlainRevocations

log = logging.getLogger("layby")


class PlainGate:
    def __init__(
        self, deployment: Deployment, flights: TasksInFlight, pool: Any, hub: Any, wake: Callable[[], None]
    ) -> None:
        self.flights = flights
        self.revocations = PlainRevocations(deployment)
        self.pool = PlainPool(pool, hub, self.revocations, self._ended)
        self.held: Sequence[str] = []
        """As last heard. It only saves asking for tasks that would be refused."""
        self.shut = False
        """The gate cannot be asked, so nothing may start on any lane."""
        self.on_holds: Callable[[int, Sequence[str]], None] = lambda number, held: None
        self.on_refusal: Callable[[], object] = lambda: None
        self._deployment = deployment
        self._wake = wake
        self._waiting: dict[PlainTask, None] = {}
        self._lock = threading.RLock()

    def arrive(self, request: Any) -> None:
        """Celery calls this when a task is due: on arrival, at its ETA, or when its rate limit allows."""
        task = PlainTask(request, *messages.origin(request.message))
        with self._lock:
            self._waiting[task] = None
        if is_held(self.held, task.lane):
            self.on_refusal()
        self._wake()

    def admit(self, room: int) -> int:
        """Start up to so many tasks, oldest first. Returns how many."""
        started, refused = 0, set[str]()
        while (tasks := self._next(room - started, refused)) or self.shut:
            for task in (task for task in tasks if not task.lane):
                self.flights.enter_ungated(task)
                started += self._start(task)
            asking = [task for task in tasks if task.lane]
            admitted = self._ask(asking) if asking or self.shut else []
            started += sum(map(self._start, admitted))
            refused |= {task.lane for task in asking if task not in admitted}
            if self.shut:
                break
        if refused and not self.shut:
            head = CONTROL_LOG.cached(self._deployment.snapshot())
            self.on_holds(head.number, head.state.rules().held)
            self.on_refusal()
        return started

    def hand_back(self, closed: Callable[[str], bool]) -> None:
        """Return the waiting tasks of these lanes to their queues, which we must have left."""
        with self._lock:
            tasks = [task for task in self._waiting if task.lane and closed(task.lane)]
            for task in tasks:
                del self._waiting[task]
        # Newest first, since each goes to the front.
        for task in reversed(tasks):
            state.task_ready(task.request)
            messages.put_back(task.request.message, task.queue)

    def disconnected(self) -> None:
        with self._lock:
            self._waiting.clear()
            self.pool.disconnected()

    def _next(self, room: int, refused: Collection[str]) -> list[PlainTask]:
        def is_worth_asking(lane: str) -> bool:
            return not lane or not (self.shut or lane in refused or is_held(self.held, lane))

        with self._lock:
            return list(itertools.islice((task for task in self._waiting if is_worth_asking(task.lane)), max(0, room)))

    def _ask(self, tasks: Sequence[PlainTask]) -> list[PlainTask]:
        def withdraw(admitted: list[PlainTask]) -> None:
            for task in admitted:
                self.flights.finished(task)

        try:
            admitted = ask_gate(self._deployment, lambda: self.flights.enter(tasks), bool, withdraw)
        except LaybyError as problem:
            if not self.shut:
                log.warning("This worker starts no tasks for now. %s", problem)
            self.shut = True
            return []
        if self.shut:
            log.info("This worker starts tasks again.")
        self.shut = False
        return admitted

    def _start(self, task: PlainTask) -> bool:
        with self._lock:
            # While we were asking, it may have been handed back, or gone with the connection.
            if task not in self._waiting:
                self.flights.finished(task)
                return False
            del self._waiting[task]
            self.pool.submit(task)
            return True

    def _ended(self, task: PlainTask) -> None:
        self.flights.finished(task)
        self._wake()
