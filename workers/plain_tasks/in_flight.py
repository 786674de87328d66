"""The plain tasks that a worker is running, and keeping the coordinator told of them.

Each report replaces the one before, so the next one mends a reply that was lost or a coordinator that was emptied.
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

# Under load the next admission comes sooner than this, and reports the end with it.
_GATHER_FOR = 0.02

log = logging.getLogger("layby")


@dataclass(eq=False)
class PlainTask:
    request: Any
    queue: str
    lane: str
    """Empty if its queue is not a lane. It then takes a slot, but passes no gate."""
    since: float = 0


class TasksInFlight:
    def __init__(self, deployment: Deployment, member: str, worker: str) -> None:
        self._deployment = deployment
        self._member = member
        self._worker = worker
        self._tasks: dict[PlainTask, None] = {}
        self._reported_lanes: set[str] = set()
        """Those on which the coordinator may believe that we run something."""
        self._numbers = itertools.count(1)
        self._reporting = threading.Lock()
        self._changed = threading.Event()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, name="layby-task-reports", daemon=True)

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._over.set()
        self._changed.set()
        self._thread.join(5)
        with suppress(LaybyError):
            self.enter([])

    def enter(self, tasks: Sequence[PlainTask]) -> list[PlainTask]:
        """Ask the gate. The tasks that it admits are in flight until they have `landed`."""
        with self._reporting:
            self._changed.clear()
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
        self._changed.set()

    def _texts(self, lanes: Iterable[str], tasks: Sequence[PlainTask]) -> dict[str, str]:
        def on(lane: str) -> list[tuple[str, str, float]]:
            return [(str(task.request.id), str(task.request.name), task.since) for task in tasks if task.lane == lane]

        return {lane: report_text(self._worker, on(lane)) for lane in lanes}

    def _keep_reporting(self) -> None:
        every, due = min(1.0, self._deployment.settings.worker_timeout / 5), 0.0
        while not self._over.wait(_GATHER_FOR):
            if self._changed.is_set() or time.monotonic() >= due:
                due = time.monotonic() + every
                self._report()
            self._changed.wait(max(0, due - time.monotonic()))

    def _report(self) -> None:
        self._changed.clear()
        try:
            if self._reported_lanes:
                self.enter([])
        except LaybyError as problem:
            log.debug("A report of plain tasks was not heard. %s", problem)
        except Exception:
            log.exception("The report of plain tasks failed, and goes on.")
