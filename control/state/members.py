"""What workers say of themselves with each heartbeat."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pydantic import BaseModel

from layby.broker_config.settings import SHORTEST_WORKER_TIMEOUT
from layby.control.deployment import Deployment
from layby.control.state.transitions import LOST_OWNER


class WorkerInfo(BaseModel, frozen=True):
    name: str
    lanes: list[str]
    agents: list[str]
    pool: str
    concurrency: int
    timeout: float
    key_ids: list[str] = []
    stopping: bool = False
    trouble: str = ""
    """Why it takes no runs, where a person must step in."""
    format: int = 1
    """The newest storage format that the worker reads."""


@dataclass(frozen=True)
class MemberStatus:
    id: str
    info: WorkerInfo | None
    """None for an owner that has not sent a heartbeat: a client, or a worker from before a rebuild."""
    silent: float
    overdue: bool


def member_statuses(deployment: Deployment) -> list[MemberStatus]:
    return _silent_for(deployment, -math.inf)


def overdue_members(deployment: Deployment) -> list[str]:
    """Every worker asks this all the time, so it must not read the whole fleet."""
    return [each.id for each in _silent_for(deployment, SHORTEST_WORKER_TIMEOUT) if each.overdue]


def _silent_for(deployment: Deployment, seconds: float) -> list[MemberStatus]:
    # The time first: if we stall between the two, workers look more alive than they are, never less.
    now = deployment.snapshot().now
    found = []
    for member in deployment.coordinator.members(seen_by=now - seconds):
        if member.id != LOST_OWNER:
            info = WorkerInfo.model_validate_json(member.info) if member.info else None
            silent = max(0.0, now - member.seen)
            timeout = info.timeout if info else deployment.settings.worker_timeout
            found.append(MemberStatus(member.id, info, silent, silent > timeout))
    return found
