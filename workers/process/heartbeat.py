"""A worker's heartbeat. Its thread touches only the coordinator, so neither Celery nor a hanging store can stop it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

from layby.control.deployment import Deployment
from layby.control.ownership import takeover
from layby.control.state.members import WorkerInfo
from layby.errors import LaybyError
from layby.workers.process.companion import Duty

log = logging.getLogger("layby")


class Heartbeat:
    def __init__(
        self, deployment: Deployment, member: str, info: Callable[[], WorkerInfo], is_dropped: Callable[[str], bool]
    ) -> None:
        self.rounds = 0
        self._deployment = deployment
        self._member = member
        self._info = info
        self._is_dropped = is_dropped
        self.duty = Duty(min(0.5, deployment.settings.worker_timeout / 5), self._send)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="layby-heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._over.set()
        self._thread.join(10)

    def _keep_beating(self) -> None:
        while not self._over.is_set():
            try:
                self._beat()
            except LaybyError as problem:
                log.debug("A heartbeat was not heard. %s", problem)
            except Exception:
                log.exception("The heartbeat failed, and goes on.")
            self.rounds += 1
            self.duty.done()
            self._over.wait(self.duty.every)

    def _send(self, deployment: Deployment) -> dict[str, str]:
        return deployment.coordinator.beat(self._member, self._info().model_dump_json())

    def _beat(self) -> None:
        owned = self._send(self._deployment)
        # A child of the pool died, or the reply to a claim was lost.
        if dropped := {run_id: token for run_id, token in owned.items() if self._is_dropped(token)}:
            takeover.orphan_claims(self._deployment, dropped)
