"""What a run's objects hold. Times are seconds since 1970 on the coordinator's clock.

Fields at their default are left out of the JSON, so a default may never change.
"""

from __future__ import annotations

import hashlib
import json
import traceback
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from layby.checkpoints.values.payloads import Keyring, Payload

RunState = Literal["queued", "running", "paused", "waiting", "blocked", "completed", "failed", "cancelled"]
StepKind = Literal["call", "value", "lease", "sleep", "signal", "spawn", "join"]

ENDED: tuple[RunState, ...] = ("completed", "failed", "cancelled")
FINAL: tuple[RunState, ...] = ("completed", "cancelled")
"""A run in these states never goes on. A failed one can be retried."""
_MAX_ERROR_CHARACTERS = 20_000


class Model(BaseModel):
    # Commands that read no journal should not pay to build its validators.
    # An endless time would by default be written as null, which could never be read back.
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")


class RunRef(Model):
    """The incarnation tells a run from an earlier one that had the same id."""

    id: str
    incarnation: str

    def child_id(self, step: str) -> str:
        """Derived, so that a step which is repeated after a crash finds the same child again."""
        digest = hashlib.sha256(f"{self.incarnation}-{step}".encode()).hexdigest()[:12]
        # No name may hold two dots in a row.
        return f"{self.id[:100].removesuffix('.')}.{digest}"


class Failure(Model):
    type_name: str
    detail: Payload

    @classmethod
    def of(cls, error: BaseException, keyring: Keyring) -> Failure:
        try:
            message = str(error)
        except Exception:
            message = "(the error has no readable message)"
        return cls.saying(type(error).__name__, message, keyring, "".join(traceback.format_exception(error)))

    @classmethod
    def saying(cls, type_name: str, message: str, keyring: Keyring, trace: str = "") -> Failure:
        detail = {"message": message[:_MAX_ERROR_CHARACTERS], "traceback": trace[-_MAX_ERROR_CHARACTERS:]}
        cleaned = json.dumps(detail, ensure_ascii=False).encode(errors="replace")
        return cls(type_name=type_name, detail=keyring.pack(cleaned))

    def message(self, keyring: Keyring) -> str:
        return str(json.loads(keyring.unpack(self.detail))["message"])

    def trace(self, keyring: Keyring) -> str:
        return str(json.loads(keyring.unpack(self.detail))["traceback"])


class _Record(Model):
    at: float


class Claimed(_Record):
    """A worker took the run. It writes this before it runs anything, which fences all earlier owners."""

    type: Literal["claimed"]
    worker: str
    permit: int = 0
    """The inbox entry of `layby step` that this claim uses up."""
    trace: str = ""
    """The W3C traceparent under which later claims go on."""


class Checkpoint(_Record):
    """A step's final outcome: a value or a failure."""

    type: Literal["step"]
    step: str
    name: str
    kind: StepKind = "call"
    position: str
    """A digest of scope, name and how many came before. It survives a change of arguments."""
    attempts: int = 1
    seconds: float = 0
    value: Payload | None = None
    failure: Failure | None = None
    mail: int = 0
    """The inbox entry that this step consumed."""
    by: str = ""
    reason: str = ""
    sent_at: float = 0
    """Of a signal: when its sender sent it."""
    edits: Payload | None = None
    """What the step changed in the objects that an agent framework passed to it. Only the adapters read this."""


class Attempt(_Record):
    """A try that failed, with another to come."""

    type: Literal["attempt"]
    step: str
    name: str
    attempt: int
    failure: Failure
    retry_at: float
    edits: Payload | None = None
    """As in a checkpoint."""


class Intent(_Record):
    """A `once` step is about to be called."""

    type: Literal["intent"]
    step: str
    name: str
    position: str
    result_schema: str = ""
    asking: bool = False
    """It is not called yet: a fork of the run, or the run that it was forked from, has called it."""
    refused: Payload | None = None
    """Why the step's type refused the result that an operator gave for it."""


class PassedOver(Model):
    """A signal that the type of a wait refused."""

    mail: int
    cause: Payload
    final: bool = False
    """It was meant for this wait, so no later one may take it."""


class WaitOpened(_Record):
    """It is written again, with `passed_over`, whenever the wait refuses signals."""

    type: Literal["wait"]
    step: str
    name: str
    kind: StepKind
    until: float | None = None
    paused_before: float = 0
    """How long the run's lane had been paused, in all, when the wait began."""
    show: Payload | None = None
    answer_schema: str = ""
    early: bool = True
    passed_over: list[PassedOver] = []


class Called(_Record):
    """What tells a call from others with its name and plain arguments. This and the next three need format 2."""

    type: Literal["called"]
    step: str
    group: str = ""
    """Empty if the call is told from equal ones by its order alone."""
    branch: str = ""
    details: str = ""
    lead: float = 0
    """Seconds that its branch had spent on other things just before."""


class CallCancelled(_Record):
    """The agent stopped waiting for a call. It never gets the result, even if one is stored."""

    type: Literal["call_cancelled"]
    step: str
    after: str = ""
    """The step whose result the agent had got last."""


class TimerFired(_Record):
    """An asyncio timer of the agent fired while it was waiting for a call."""

    type: Literal["timer_fired"]
    timer: str
    after: str = ""


class TimerSet(_Record):
    """An asyncio timer of the agent was running when the run parked."""

    type: Literal["timer_set"]
    timer: str
    due: float
    paused_before: float = 0


BranchNote = Called | CallCancelled | TimerFired | TimerSet


class LeaseState(_Record):
    """The latest of these for a name is the lease. A secret lease has no value here."""

    type: Literal["lease"]
    name: str
    expires_at: float
    value: Payload | None = None
    secret: bool = False
    released: bool = False


class Renamed(_Record):
    """`retry --keep-checkpoints` let a step with other arguments take over a checkpoint."""

    type: Literal["renamed"]
    step: str
    to: str


class Retried(_Record):
    """An operator freed the run. The steps in `forget` run again."""

    type: Literal["retried"]
    mail: int
    forget: list[str] = []
    keep_checkpoints: bool = False


class Lost(_Record):
    """The owner went silent. Whoever noticed wrote this, so that the owner's next write collides."""

    type: Literal["lost"]
    worker: str
    steps: list[str] = []


class ParkedOrEnded(_Record):
    """The run parked or ended. It is the last record of its object, and nobody owns the run after it."""

    type: Literal["rested"]
    state: RunState
    reason: str = ""
    """Holds names, never users' data: the coordinator gets a copy."""
    runnable: bool = False
    wake_at: float = 0
    awaits: list[str] = []
    mail: int = 0
    """How many inbox entries had been read."""
    crashes: int = 0
    lease_name: str = ""
    lease_at: float = 0
    value: Payload | None = None
    failure: Failure | None = None
    failed_steps: list[str] = []


Record = Annotated[
    Claimed
    | Checkpoint
    | Attempt
    | Intent
    | WaitOpened
    | LeaseState
    | Renamed
    | Retried
    | Lost
    | ParkedOrEnded
    | BranchNote,
    Field(discriminator="type"),
]


class Origin(Model):
    """What a fork takes over from another run. It comes before the fork's own journal."""

    run: str
    step: str
    checkpoints: list[Checkpoint]
    optional: list[str] = []
    once: list[str] = []
    """Names of the `once` steps that the other run called from `step` on. A fork's child has only these."""
    notes: list[Annotated[BranchNote, Field(discriminator="type")]] = []


class Lineage(Model):
    """Matches a child run with the children of its parent's forks, so that they share their `once` steps."""

    family: str
    """The same for a run, its forks and all their children."""
    place: str = ""
    """A digest of the positions of the spawns that lead to this run."""
    branch: RunRef | None = None
    """The original or the fork that this run descends from. None if it is one itself."""


class Start(Model):
    """A run's first object."""

    run: RunRef
    agent: str
    version: str = ""
    lane: str
    at: float
    input: Payload
    salt: Payload
    """Keys the digests that become step ids, so that an id gives nothing away about arguments."""
    parent: RunRef | None = None
    origin: Origin | None = None
    trace: str = ""
    """The W3C traceparent of whoever started the run."""
    format: int = 1
    """The format under which the run began, which fixes its rules of step identity. A fork inherits it."""
    lineage: Lineage | None = None


class Page(Model):
    """One object of a journal. `writer` is unique to a claim, so a retried write recognises itself."""

    writer: str
    records: list[Record]
    commit: int = 0
    """Of a buffered run: the journal, up to this page, holds the writer's commits up to this number."""

    @property
    def parked_or_ended(self) -> ParkedOrEnded | None:
        last = self.records[-1]
        return last if isinstance(last, ParkedOrEnded) else None


class InboxMessage(Model):
    """One entry of a run's inbox."""

    type: Literal["cancel", "retry", "signal", "child", "resolve", "pause", "resume", "step", "closed"]
    """A worker writes "closed" before it lets a wait time out, so that no answer is accepted after that."""
    write: str
    at: float
    by: str = ""
    name: str = ""
    """The signal's name, the child's id, or the id of the step or wait."""
    reason: str = ""
    lane_paused: float = 0
    """Of a pause or a resume: how long the run's lane had been paused by then, in all."""
    value: Payload | None = None
    keep_checkpoints: bool = False
    key: str = ""
    """A digest of a signal's idempotency key."""
