"""Shares a worker's slots between runs and plain tasks. One thread gives them all out, so none is given twice."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from typing import Any

from layby.control.deployment import Deployment
from layby.control.state.members import WorkerInfo
from layby.workers.plain_tasks.gate import PlainGate
from layby.workers.plain_tasks.in_flight import TasksInFlight
from layby.workers.process.dispatcher import Dispatcher
from layby.workers.process.pools import PoolAdapter

_LOOK_FOR_RUNS_EVERY = 0.4


class PlainDispatcher(Dispatcher):
    def __init__(
        self,
        deployment: Deployment,
        info: WorkerInfo,
        adapter: PoolAdapter,
        stopping: Callable[[], bool],
        worker: Any,
        agent_lanes: Collection[str],
    ) -> None:
        super().__init__(deployment, info, adapter, stopping)
        flights = TasksInFlight(deployment, self.id, info.name)
        self.gate = PlainGate(deployment, flights, worker.pool, worker.hub, super().wake)
        self._lanes = [lane for lane in self._lanes if lane in agent_lanes]
        self._runs_due_at = 0.0
        """A task that comes or goes is no reason to look for runs, which would cost a call for each lane."""
        self._hinted = False
        self._tasks_went_last = False

    def start(self) -> None:
        self.gate.flights.start()
        self.gate.revocations.start()
        super().start()

    def wake(self, *, only_us: bool = False) -> None:
        self._hinted = True
        super().wake(only_us=only_us)

    def retire(self) -> None:
        self.gate.flights.stop()
        self.gate.revocations.stop()
        super().retire()

    def _fill_slots(self) -> None:
        # The kind that has fewer slots chooses first, so that neither's backlog starves the other.
        first, second = self._start_tasks, self._claim_runs
        if self.busy < len(self.gate.flights) + self._tasks_went_last:
            first, second = second, first
        try:
            first()
        finally:
            second()

    def _start_tasks(self) -> None:
        if self._stopping() or self.trouble or not self.gate.revocations.loaded:
            return
        if self.gate.admit(self._room()):
            self._tasks_went_last = True

    def _claim_runs(self) -> None:
        if not self._hinted and time.monotonic() < self._runs_due_at:
            return
        self._hinted, self._runs_due_at = False, time.monotonic() + self.pacing.park_or_end(_LOOK_FOR_RUNS_EVERY)
        room = self._free_slots()
        super()._fill_slots()
        if not self._free_slots():
            # More runs may be waiting.
            self._runs_due_at = 0
            self._tasks_went_last &= not room

    def _free_slots(self) -> int:
        return min(super()._free_slots(), self._room())

    def _room(self) -> int:
        return max(0, self.gate.pool.size - self.busy - len(self.gate.flights))
