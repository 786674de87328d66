"""What a run needs from the process that it runs in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from layby.broker_config.coordinator.data import RunRow
from layby.control.deployment import Deployment
from layby.workers.definitions.agent import Definition


@dataclass(frozen=True)
class Environment:
    deployment: Deployment
    agents: Mapping[str, Definition[..., Any]]
    """By name and version."""
    stopping: Callable[[], bool] = lambda: False
    linger: float = 2.0
    """A wait of up to this many seconds keeps its slot, which is cheaper than parking and replaying."""
    replay_only: bool = False
    """Replay only: nothing is called and nothing is stored."""
    on_progress: Callable[[str], None] = lambda run_id: None


running_row: ContextVar[RunRow | None] = ContextVar("layby_run", default=None)
