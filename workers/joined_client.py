"""What Layby adds to a joined app in the processes that send and revoke its tasks."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

from celery import Celery
from celery.app import control

from layby.control import rebuild, revocations
from layby.control.control_log import CONTROL_LOG
from layby.control.deployment import Deployment
from layby.errors import LaybyError

log = logging.getLogger("layby")


def install(celery: Celery, deployment: Callable[[], Deployment]) -> None:
    celery.layby_deployment = deployment
    # By name, because creating `celery.control` now would read settings that the app may not have made yet.
    if celery.control_cls == Celery.control_cls:
        celery.control_cls = f"{__name__}:Control"


class Control(control.Control):  # type: ignore[misc]
    """During a pause the sender stores a revocation itself, because there may be no worker to hear it."""

    def broadcast(self, command: str, arguments: Mapping[str, Any] | None = None, *args: Any, **options: Any) -> Any:
        if targets := revocations.targets_of_command(command, arguments):
            try:
                deployment = self.app.layby_deployment()
                pulse = deployment.pulse()
                if CONTROL_LOG.cached(pulse).state.holds:
                    rebuild.check_store(deployment, pulse)
                    revocations.record(deployment, pulse, targets)
            except LaybyError as problem:
                log.warning("This revocation will last only if a worker hears it. %s", problem)
        return super().broadcast(command, arguments, *args, **options)
