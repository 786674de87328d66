"""Revocations of plain Celery tasks, kept in the store.

Celery keeps a revocation only in the memory of the workers that received it. A task on a paused lane can stay in its
queue until all of those workers have been replaced.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from layby.broker_config.coordinator.data import ALL_LANES, Snapshot
from layby.checkpoints.format import envelope
from layby.checkpoints.format.records import Model
from layby.control.deployment import Deployment
from layby.control.log.control_log import CONTROL_LOG, Control

FOLDER = "revoked/"

Target = tuple[str, str]
"""A stamped header and its value as JSON, or "" and a task's id."""


class Revocation(Model):
    targets: list[Target]
    at: float
    paused_seconds: dict[str, float] = {}
    """Each lane's total paused time at the moment of the revocation."""

    def age(self, control: Control, now: float) -> float:
        """Seconds since the revocation, not counting time paused.

        The task's lane is unknown, so this subtracts the pauses of whichever lane has been paused longest since.
        """
        before = self.paused_seconds
        paused = (
            clock.read(now) - before.get(lane, before.get(ALL_LANES, 0)) for lane, clock in control.clocks.items()
        )
        return now - self.at - max(paused, default=0)


def targets_of_command(command: str, arguments: Mapping[str, Any] | None) -> list[Target]:
    """What a Celery remote control command revokes. Empty for every command but the two that revoke."""
    arguments = arguments or {}
    if command == "revoke":
        return [("", str(task_id)) for task_id in _listed(arguments.get("task_id"))]
    headers = arguments.get("headers") if command == "revoke_by_stamped_headers" else None
    if isinstance(headers, list):
        # Celery's command line sends NAME=VALUE.
        headers = dict(str(header).partition("=")[::2] for header in headers)
    return targets_of_stamps(headers)


def targets_of_stamps(stamps: object) -> list[Target]:
    pairs = stamps.items() if isinstance(stamps, Mapping) else ()
    return [(str(name), json.dumps(value, default=str)) for name, values in pairs for value in _listed(values)]


def record(deployment: Deployment, snapshot: Snapshot, targets: Collection[Target]) -> tuple[str, Revocation]:
    """Store a revocation, and return it with its key.

    Every worker receives the command. Those that record it in the same minute use the same key, and so one object.
    """
    clocks = CONTROL_LOG.cached(snapshot).state.clocks
    paused_seconds = {lane: clock.read(snapshot.now) for lane, clock in clocks.items()}
    revocation = Revocation(targets=sorted(set(targets)), at=snapshot.now, paused_seconds=paused_seconds)
    digest = hashlib.sha256(json.dumps(revocation.targets).encode()).hexdigest()[:32]
    key = f"{FOLDER}{int(snapshot.now // 60)}-{digest}.json"
    envelope.create(deployment.store, key, revocation)
    return key, revocation


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple | set) else [value]
