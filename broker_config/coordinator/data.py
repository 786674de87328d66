"""The values that go to and from the coordinator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import BaseModel

from layby.checkpoints.format.records import RunRef, RunState

ALL_LANES = "*"

# Rows are shared with workers of older releases, so these spellings may not change.
REPAIR, RESOLUTION, REMOVAL, RESUME = '["repair"]', '["resolve"]', '["removal"]', '["resume"]'
SUSPECT = "!"

Exemption = Literal["", "rate", "all"]
"""What the gate leaves unchecked: nothing, the lane's rate, or its holds and limits."""
View = Literal["owner", "timer", "lease", "lost", "signal"]


class Verdict(StrEnum):
    """The gate's answer. The values are what the Lua script and the SQL statement return."""

    OPEN = "open"
    """The step may start."""
    HELD = "held"
    """The run's lane is paused."""
    OVER_CONCURRENCY = "crowded"
    """Older runs fill the lane's concurrency limit."""
    RATE_LIMITED = "paced"
    """The lane has a rate limit. The caller must `take_turn`, then ask again with the exemption "rate"."""
    UNREAD_MESSAGES = "mail"
    """The caller must read the run's inbox, then ask again."""
    NOT_OWNER = "not_owner"
    """The run was taken from the caller."""
    REBUILDING = "rebuilding"
    """The coordinator has lost its data, and admits nothing until that is rebuilt from the store."""


class Rules(NamedTuple):
    """What operators have asked of the lanes."""

    held: Sequence[str] = ()
    """Lanes, and perhaps ALL_LANES. A lane behind a minus is an exception to that."""
    most_running: Mapping[str, int] = {}
    intervals: Mapping[str, float] = {}
    """The least time from one step of a lane to the next."""


class Commit(NamedTuple):
    """A text for a run's buffer. The buffer goes when the run has no owner, unless it is blocked."""

    number: int
    text: str
    stored: int
    """The texts up to this number are no longer needed."""


def is_held(held: Sequence[str], lane: str) -> bool:
    return lane in held or (ALL_LANES in held and f"-{lane}" not in held)


class RunRow(BaseModel, frozen=True):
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

    @property
    def needs_repair(self) -> bool:
        """A damaged object blocks the run. Nothing may be written to its journal."""
        return self.awaits == REPAIR

    @property
    def needs_resolution(self) -> bool:
        """The outcome of a `once` step is unknown, and an operator must settle it."""
        return self.awaits == RESOLUTION

    @property
    def being_removed(self) -> bool:
        return self.awaits == REMOVAL

    @property
    def paused_alone(self) -> bool:
        """The run has a pause of its own, apart from any hold on its lane."""
        return self.awaits == RESUME

    @property
    def is_suspect(self) -> bool:
        """The run may be what crashes its workers."""
        return is_suspect_queue(self.queue)

    @property
    def is_urgent(self) -> bool:
        """The run can be claimed even on a held lane, for a cancel or a single step."""
        return self.rank < 0


def suspect_queue(agent: str) -> str:
    return agent + SUSPECT


def is_suspect_queue(queue: str) -> bool:
    return queue.endswith(SUSPECT)


def agent_of_queue(queue: str) -> str:
    return queue.removesuffix(SUSPECT)


@dataclass(frozen=True)
class Change:
    id: str
    expected: str
    """The revision to replace; "" if the run must be absent."""
    row: RunRow | None


@dataclass(frozen=True)
class Snapshot:
    now: float
    generation: str
    """Changes whenever the state may have been lost. A new generation starts empty and not ready."""
    published: dict[str, str]

    @property
    def ready(self) -> bool:
        return "ready" in self.published

    def record(self, log: str) -> bytes:
        """The newest record of that log as it is stored, or nothing if none has been published."""
        return self.published.get(log, "").partition(" ")[2].encode()


@dataclass(frozen=True)
class Member:
    """A worker, or anything else that owns runs."""

    id: str
    seen: float
    info: str


@dataclass(frozen=True)
class TaskReport:
    """What a worker last said of the plain Celery tasks that it runs on one lane."""

    member: str
    text: str
    lost: bool
    """The worker is no longer a member."""


@dataclass
class RunCounts:
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Runs by lane and state."""
    runnable: dict[str, dict[str, int]] = field(default_factory=dict)
    """Claimable runs by lane and queue."""
    urgent: dict[str, int] = field(default_factory=dict)
    """By lane, those of them that rank below 0."""

    def add(self, kind: str, lane: str, part: str, size: int) -> None:
        if kind == "urgent":
            self.urgent[lane] = self.urgent.get(lane, 0) + size
        else:
            (self.counts if kind == "state" else self.runnable).setdefault(lane, {})[part] = size
