"""A file in which each step records that it ran, and the check of Layby's guarantees against that file."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["begin", "end", "drained", "resuming"]
StepName = tuple[str, str, str]
"""The lane, what the run works on, and the step."""


class Event(NamedTuple):
    kind: Kind
    lane: str = ""
    subject: str = ""
    step: str = ""
    pid: int = 0

    @property
    def name(self) -> StepName:
        return self.lane, self.subject, self.step


class Ledger:
    """Every process appends to the same file, so the order of its lines is the order of events."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "ledger.jsonl"

    def write(self, kind: Kind, *name: str) -> None:
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps([kind, *(name or ("", "", "")), os.getpid()]).encode() + b"\n")

    @contextmanager
    def step(self, lane: str, subject: str, step: str) -> Iterator[None]:
        self.write("begin", lane, subject, step)
        yield
        self.write("end", lane, subject, step)

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def events(self) -> list[Event]:
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.size() else []
        return [Event(*json.loads(line)) for line in lines]


@dataclass(frozen=True)
class Verdict:
    run: int
    lost: list[StepName]
    repeated: list[StepName]
    during_pause: list[StepName]
    """Review steps that began, or were still running, while the lane was said to be paused."""
    ingested_during_pause: int
    carried_over: int
    """How many reviews began in one process, and continued in another after the resume."""

    def faults(self) -> list[str]:
        broken = {"was lost": self.lost, "ran again": self.repeated, "ran during the pause": self.during_pause}
        return [
            *(f'Step "{step}" of {subject} {what}.' for what, steps in broken.items() for _, subject, step in steps),
            *([] if self.ingested_during_pause else ["The ingest lane did nothing during the pause."]),
            *([] if self.carried_over else ["No review was carried on by a new worker."]),
        ]


def judge(events: Sequence[Event], expected: Collection[StepName]) -> Verdict:
    kinds = [event.kind for event in events]
    drained, resuming = (kinds.index(mark) if mark in kinds else len(kinds) for mark in ("drained", "resuming"))
    paused = events[drained:resuming]
    begun = Counter(event.name for event in events if event.kind == "begin")
    ended = {event.name for event in events if event.kind == "end"}
    began_on = {event.subject: event.pid for event in events[:drained] if event.lane == "review"}
    went_on = [event for event in events[resuming:] if event.lane == "review"]
    return Verdict(
        run=begun.total(),
        lost=sorted(set(expected) - ended),
        repeated=sorted((begun - Counter(set(begun))).elements()),
        during_pause=sorted({event.name for event in paused if event.lane == "review"}),
        ingested_during_pause=sum(event.lane == "ingest" and event.kind == "end" for event in paused),
        carried_over=len({event.subject for event in went_on if began_on.get(event.subject, event.pid) != event.pid}),
    )
