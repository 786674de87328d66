"""What a journal adds up to. Pure: records go in, and no I/O happens."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from layby.checkpoints.records import (
    Attempt,
    Checkpoint,
    Claimed,
    Intent,
    LeaseState,
    Origin,
    Page,
    Record,
    Renamed,
    Rested,
    Retried,
    WaitOpened,
)


@dataclass
class History:
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    """By step id, in journal order."""
    optional: set[str] = field(default_factory=set)
    """Checkpoints made after a failure that was since retried. The new path need not ask for them."""
    attempts: dict[str, Attempt] = field(default_factory=dict)
    intents: dict[str, Intent] = field(default_factory=dict)
    """`once` steps that were called and have no outcome."""
    waits: dict[str, WaitOpened] = field(default_factory=dict)
    leases: dict[str, LeaseState] = field(default_factory=dict)
    consumed: set[int] = field(default_factory=set)
    """Numbers of the inbox entries that have had their effect."""
    rest: Rested | None = None
    """The last time that the run parked or ended, unless it was retried since."""
    retry: Retried | None = None
    """A retry whose permissions still stand: they end with the next checkpoint."""
    rerun: set[str] = field(default_factory=set)
    """Steps that an operator has asked to run again."""
    trace: str = ""

    @classmethod
    def of(cls, pages: Iterable[Page], origin: Origin | None = None) -> History:
        history = cls()
        history.inherit(origin)
        for page in pages:
            for record in page.records:
                history.add(record)
        return history

    def inherit(self, origin: Origin | None) -> None:
        if origin is None:
            return
        self.optional.update(origin.optional)
        for checkpoint in origin.checkpoints:
            self.add(checkpoint)
            if checkpoint.kind == "lease" and not checkpoint.failure:
                # As good as released, so that the fork acquires its own before its first step.
                self.add(LeaseState(type="lease", at=checkpoint.at, name=checkpoint.name, expires_at=0, released=True))

    def add(self, record: Record) -> None:
        match record:
            case Claimed():
                self.consumed.add(record.permit)
                self.trace = self.trace or record.trace
            case Checkpoint():
                self.checkpoints[record.step] = record
                self.consumed.add(record.mail)
                self._close(record.step)
                self.retry = None
            case Attempt():
                self._close(record.step)
                self.attempts[record.step] = record
            case Intent():
                self.intents[record.step] = record
            case WaitOpened():
                self.waits[record.step] = record
            case LeaseState():
                self.leases[record.name] = record
            case Renamed():
                self._rename(record.step, record.to)
            case Retried():
                self._forget(record.forget)
                self.rerun.update(record.forget)
                self.consumed.add(record.mail)
                self.rest, self.retry = None, record
            case Rested():
                self.rest = record

    def held_leases(self) -> list[LeaseState]:
        """The leases that outlive a park, soonest to expire first."""
        held = (lease for lease in self.leases.values() if not lease.released and not lease.secret)
        return sorted(held, key=lambda lease: lease.expires_at)

    def _close(self, step: str) -> None:
        for open_steps in (self.attempts, self.intents, self.waits):
            open_steps.pop(step, None)

    def _forget(self, steps: list[str]) -> None:
        after_failure = False
        for step in list(self.checkpoints):
            if step in steps:
                after_failure = True
                del self.checkpoints[step]
            elif after_failure:
                self.optional.add(step)
        for step in steps:
            self.optional.discard(step)
            self._close(step)

    def _rename(self, old: str, new: str) -> None:
        self.checkpoints = {new if step == old else step: kept for step, kept in self.checkpoints.items()}
        if old in self.optional:
            self.optional = self.optional - {old} | {new}
