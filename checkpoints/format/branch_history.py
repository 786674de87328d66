"""The part of a run's history about parallel branches: which made each call, and which calls were cancelled."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from layby.checkpoints.format.records import BranchNote, CallCancelled, Called, TimerFired, TimerSet


@dataclass
class BranchHistory:
    called: dict[str, Called] = field(default_factory=dict)
    events: list[CallCancelled | TimerFired] = field(default_factory=list)
    cancelled: dict[str, CallCancelled] = field(default_factory=dict)
    timers: dict[str, TimerSet] = field(default_factory=dict)

    def add(self, note: BranchNote) -> None:
        match note:
            case Called():
                self.called[note.step] = note
            case TimerSet():
                self.timers[note.timer] = note
            case TimerFired():
                self.events.append(note)
            case CallCancelled():
                self.events.append(note)
                self.cancelled[note.step] = note

    def forget_after(self, steps: Collection[str]) -> set[str]:
        """Drop what happened after the agent got these results. Returns the calls that are no longer cancelled."""
        self.events = [event for event in self.events if event.after not in steps]
        before = self.cancelled
        self.cancelled = {event.step: event for event in self.events if isinstance(event, CallCancelled)}
        return before.keys() - self.cancelled.keys()

    def rename(self, old: str, new: str) -> None:
        self.called.pop(old, None)
        notes: list[BranchNote] = [*self.called.values(), *self.events, *self.timers.values()]
        self.called, self.events, self.cancelled, self.timers = {}, [], {}, {}
        for note in notes:
            texts = {name: getattr(note, name, "") for name in ("branch", "after", "timer")}
            self.add(
                note.model_copy(update={name: text.replace(old, new) for name, text in texts.items() if old in text})
            )
