"""Tells the coordinator that a worker is alive.

The heartbeat has its own thread and calls only the coordinator, so neither Celery nor a hanging store can stop it.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

from layby.control.deployment import Deployment
from layby.control.ownership import takeover
from layby.control.state.members import WorkerInfo
from layby.workers.process.companion import FallbackJob
from layby.workers.process.periodic import Periodic

log = logging.getLogger("layby")


class Heartbeat:
    def __init__(
        self, deployment: Deployment, member: str, info: Callable[[], WorkerInfo], is_dropped: Callable[[str], bool]
    ) -> None:
        self._deployment = deployment
        self._member = member
        self._info = info
        self._is_dropped = is_dropped
        every = min(0.5, deployment.settings.worker_timeout / 5)
        self.fallback = FallbackJob(every, self._send)
        self.thread = Periodic(
            "heartbeat",
            "The heartbeat",
            self._beat,
            every,
            on_problem=lambda problem: log.debug("A heartbeat was not heard. %s", problem),
        )

    def _send(self, deployment: Deployment) -> dict[str, str]:
        return deployment.coordinator.beat(self._member, self._info().model_dump_json())

    def _beat(self) -> None:
        try:
            owned = self._send(self._deployment)
            # The coordinator may list runs as ours that no slot is running, because a process of the pool died or the
            # reply to a claim was lost. They are given up, so that they can be recovered.
            if dropped := {run_id: token for run_id, token in owned.items() if self._is_dropped(token)}:
                takeover.orphan_by_token(self._deployment, dropped)
        finally:
            self.fallback.done()
