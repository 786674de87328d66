"""Tracks the plain tasks that a worker is running, and reports them to the coordinator.

Each report replaces the one before. So if a reply is lost or the coordinator is emptied, the next report corrects it.
"""

from __future__ import annotations

import itertools
import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from layby.control.deployment import Deployment
from layby.control.state.in_flight import report_text
from layby.errors import LaybyError, Unavailable
from layby.workers.process.periodic import Periodic

# The end of a task is reported after this delay. Under load the next admission reports it first, which saves a call.
_REPORT_DELAY = 0.02

log = logging.getLogger("layby")


@dataclass(eq=False)
class PlainTask:
    request: Any
    queue: str
    lane: str
    """Empty if the task's queue is not a lane. The task then takes a slot, but the gate is not asked."""
    since: float = 0


class TasksInFlight:
    def __init__(self, deployment: Deployment, member: str, worker: str) -> None:
        self._deployment = deployment
        self._member = member
        self._worker = worker
        self._tasks: dict[PlainTask, None] = {}
        self._reported_lanes: set[str] = set()
        """The lanes on which the coordinator may still list a task of ours."""
        self._numbers = itertools.count(1)
        self._reporting = threading.Lock()
        self._unreported = False
        self._due_at = 0.0
        self._thread = Periodic(
            "task-reports",
            "The report of plain tasks",
            self._report_if_due,
            self._wait,
            on_problem=lambda problem: log.debug("A report of plain tasks was not heard. %s", problem),
        )

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._thread.stop(5)
        with suppress(LaybyError):
            self.enter([])

    def enter(self, tasks: Sequence[PlainTask]) -> list[PlainTask]:
        """Report the running tasks and ask the gate for these. Those that it admits are in flight until `finished`."""
        with self._reporting:
            self._unreported = False
            running, now = list(self._tasks), self._deployment.now()
            for task in tasks:
                task.since = now
            asking = {task.lane for task in tasks} - {""}
            self._reported_lanes |= asking
            opened = self._deployment.coordinator.report_tasks(
                self._member,
                next(self._numbers),
                self._texts(self._reported_lanes, running),
                self._texts(asking, [*running, *tasks]),
            )
            if opened is None:
                raise Unavailable("The coordinator is being rebuilt.")
            admitted = [task for task in tasks if task.lane in opened]
            self._tasks.update(dict.fromkeys(admitted))
            self._reported_lanes = {task.lane for task in (*running, *admitted)} - {""}
            return admitted

    def enter_ungated(self, task: PlainTask) -> None:
        self._tasks[task] = None

    def finished(self, task: PlainTask) -> None:
        self._tasks.pop(task, None)
        self._unreported = True
        self._thread.wake()

    def _texts(self, lanes: Iterable[str], tasks: Sequence[PlainTask]) -> dict[str, str]:
        def on(lane: str) -> list[tuple[str, str, float]]:
            return [(str(task.request.id), str(task.request.name), task.since) for task in tasks if task.lane == lane]

        return {lane: report_text(self._worker, on(lane)) for lane in lanes}

    def _wait(self) -> None:
        self._thread.sleep(self._due_at - time.monotonic())
        time.sleep(_REPORT_DELAY)

    def _report_if_due(self) -> None:
        if self._unreported or time.monotonic() >= self._due_at:
            self._unreported = False
            self._due_at = time.monotonic() + min(1.0, self._deployment.settings.worker_timeout / 5)
            if self._reported_lanes:
                self.enter([])
