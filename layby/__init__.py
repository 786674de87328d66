"""Run long agents on Celery workers, stop them at any moment, and lose nothing.

The public API is `__all__`, `layby.testing` and `layby.integrations`. The rest is internal.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from layby.errors import (
    BadInput,
    Conflict,
    DrainTimeout,
    LaybyError,
    PauseUnconfirmed,
    RunBlocked,
    RunCancelled,
    RunFailed,
    StepFailed,
    Unavailable,
    WaitTimeout,
)

if TYPE_CHECKING:
    from layby.agent import Agent
    from layby.app import Layby
    from layby.lane import Lane
    from layby.run import Run
    from layby.workers.answer import Answer
    from layby.workers.children import Child
    from layby.workers.context import AsyncContext, Context
    from layby.workers.lease import Lease
    from layby.workers.steps import Retry, Step, current_step

__all__ = [
    "Agent",
    "Answer",
    "AsyncContext",
    "BadInput",
    "Child",
    "Conflict",
    "Context",
    "DrainTimeout",
    "Lane",
    "Layby",
    "LaybyError",
    "Lease",
    "PauseUnconfirmed",
    "Retry",
    "Run",
    "RunBlocked",
    "RunCancelled",
    "RunFailed",
    "Step",
    "StepFailed",
    "Unavailable",
    "WaitTimeout",
    "current_step",
]

# Imported on first use, so that an operator's commands do not pay for the runner.
_HOMES = {
    "Agent": "agent",
    "Answer": "workers.answer",
    "AsyncContext": "workers.context",
    "Child": "workers.children",
    "Context": "workers.context",
    "Lane": "lane",
    "Layby": "app",
    "Lease": "workers.lease",
    "Retry": "workers.steps",
    "Run": "run",
    "Step": "workers.steps",
    "current_step": "workers.steps",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'layby' has no attribute {name!r}")
        return getattr(importlib.import_module(f"layby.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
