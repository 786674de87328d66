"""Naming the boundaries that a run passes, and picking the one at which it is paused or crashed."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from layby.checkpoints.format.records import Attempt, Checkpoint, Record, WaitOpened
from layby.checkpoints.names import quoted

END = "the last line"

_CALLS = {
    "call": "step {}",
    "value": "the value {}",
    "lease": "the lease {}",
    "sleep": "the sleep",
    "signal": "the wait for {}",
    "spawn": "the start of the child {}",
    "join": "the wait for the child {}",
}


@dataclass(frozen=True)
class Boundary:
    """Known by names and not by ids, so it is found again although a step's arguments differ."""

    agent: str
    after: str
    occurrence: int

    def __str__(self) -> str:
        return f"after {self.after}{f' (number {self.occurrence})' * (self.occurrence > 1)} in {quoted(self.agent)}"


@dataclass(frozen=True)
class Upset:
    kind: Literal["pause", "crash"]
    boundary: Boundary

    def __str__(self) -> str:
        return f"A {self.kind} {self.boundary}"


class Boundaries:
    def __init__(self, upset: Upset | None) -> None:
        self.passed: list[Boundary] = []
        self._upset = upset
        self._seen: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def reach(self, agent: str, after: str) -> str:
        """The kind of upset that is due here, or ""."""
        with self._lock:
            self._seen[agent, after] += 1
            boundary = Boundary(agent, after, self._seen[agent, after])
            self.passed.append(boundary)
        return self._upset.kind if self._upset and self._upset.boundary == boundary else ""


def described(record: Record) -> str:
    """What a record marks the end of, or "" if it is no boundary."""
    if isinstance(record, Attempt):
        return f"a failed attempt at step {quoted(record.name)}"
    if not isinstance(record, Checkpoint | WaitOpened):
        return ""
    call = _CALLS[record.kind].format(quoted(record.name))
    return call if isinstance(record, Checkpoint) else f"opening {call}"
