"""The coordinator: live state that can all be rebuilt from the store.

It offers atomic primitives and decides almost nothing. Policy is written once, in `control` and `workers`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pydantic import BaseModel

from layby.checkpoints.records import RunRef, RunState

ALL_LANES = "*"

Verdict = Literal["open", "held", "mail", "not_owner", "rebuilding"]
View = Literal["owner", "timer", "lease", "lost"]


class Entry(BaseModel, frozen=True):
    """What the coordinator knows of one run. Flat, with "" and 0 for "none", to fit a hash or a row."""

    id: str
    incarnation: str
    lane: str
    agent: str
    """With its version, as `name@version`, if it has one."""
    created: float
    state: RunState = "queued"
    reason: str = ""
    revision: str = ""
    """Random, and new with each change. `swap` compares it."""
    queue: str = ""
    rank: float = 0
    """Not 0: the run can be claimed from `queue`, lowest first. Below 0: even on a held lane."""
    owner: str = ""
    token: str = ""
    """Unique to one claim. The gate admits only its bearer."""
    worker: str = ""
    wake_at: float = 0
    awaits: str = ""
    mail: int = 0
    """The highest inbox number known to exist."""
    pages: int = 0
    """The journal has at least this many objects."""
    lease_name: str = ""
    lease_at: float = 0
    lost: str = ""
    """JSON: the steps that were in flight when the last owner was lost. Cleared by the next claim."""
    flights: str = ""
    """JSON: the steps in flight. `gate` writes it without a new revision; `swap` keeps it while owned."""

    @property
    def run(self) -> RunRef:
        return RunRef(id=self.id, incarnation=self.incarnation)


@dataclass(frozen=True)
class Change:
    id: str
    expected: str
    """The revision to replace; "" if the run must be absent."""
    entry: Entry | None


@dataclass(frozen=True)
class Pulse:
    now: float
    generation: str
    """Changes whenever the state may have been lost. A new generation starts empty and not ready."""
    facts: dict[str, str]

    @property
    def ready(self) -> bool:
        return "ready" in self.facts


@dataclass(frozen=True)
class Member:
    """A worker, or anything else that owns runs."""

    id: str
    seen: float
    info: str


@dataclass
class Tally:
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Runs by lane and state."""
    runnable: dict[str, dict[str, int]] = field(default_factory=dict)
    """Claimable runs by lane and queue."""


class Coordinator(Protocol):
    """Each method is atomic, and raises `Unavailable` when the server does not answer."""

    @property
    def location(self) -> str: ...

    @property
    def failures(self) -> int:
        """How many calls have failed in this process. A change means that we may have missed something."""

    def pulse(self) -> Pulse: ...

    def publish(self, generation: str, name: str, number: int, fact: str, held: Sequence[str] | None = None) -> bool:
        """Set a fact, and with it the held lanes, unless one with this number or higher is set.

        False if `generation` is over. The fact "ready" opens the gates.
        """

    def lock(self, name: str, holder: str, seconds: float) -> bool:
        """Take or extend a lock. It only saves duplicate work: nothing may rely on it for safety."""

    def get(self, ids: Sequence[str]) -> list[Entry | None]: ...

    def swap(self, changes: Sequence[Change], generation: str = "") -> list[bool]:
        """Compare and set each entry. With `generation`, nothing changes once that one is over.

        An owner that is not a member becomes one, so that its silence is noticed.
        """

    def find(self, view: View, key: str = "", limit: int = 100_000) -> list[Entry]:
        """The runs of an owner, those whose timer is due, or a lane's with leases (soonest first) or lost steps."""

    def page(self, lanes: Sequence[str], states: Sequence[str], before: float, limit: int) -> list[Entry]:
        """Runs created at or before a time, newest first; among equals, the highest id first."""

    def tally(self) -> Tally: ...

    def claim(self, owner: str, worker: str, token: str, queues: Sequence[tuple[str, str]], limit: int) -> list[Entry]:
        """Own up to `limit` of the lowest-ranked runs in these (lane, queue) pairs.

        Each gets `token`, a dot and its id as token. A held lane yields only ranks below 0. They are
        returned oldest first. `token` must be new for each call.
        """

    def gate(self, run_id: str, token: str, mail: int, flights: str, if_open: str) -> tuple[Verdict, int]:
        """Check readiness, ownership, unread mail and holds, in that order.

        The number is the entry's `mail` with "mail" and "held", the caller's own with "open", and else 0.
        The owner's steps in flight become `if_open` if the verdict is "open", else `flights`.
        """

    def beat(self, member: str, info: str) -> dict[str, str]:
        """Record a heartbeat. Returns the member's runs, as id to token."""

    def members(self) -> list[Member]: ...

    def retire(self, member: str) -> None:
        """Forget a member, unless it owns a run."""

    def remind(self, add: Sequence[str] = (), remove: Sequence[str] = (), delay: float = 0) -> None:
        """Set reminders, or put them off, until `delay` from now; and drop others."""

    def reminders(self, limit: int) -> list[str]:
        """The reminders that are due."""
