"""One invocation of the benchmark: its options and its results so far."""

import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from benchmarks.contestants.roster import ROSTER
from benchmarks.suite.results import Results


@dataclass(frozen=True)
class Session:
    contestants: Sequence[str]
    processes: int
    slots: int
    rounds: int | None
    quick: bool
    results: Results = field(default_factory=Results)

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def rounds_or(self, usual: int) -> int:
        return self.rounds or self.size(usual, 1)

    def among(self, names: Sequence[str]) -> list[str]:
        """Of these contestants, those that were chosen and can run on this machine."""
        able = []
        for name in (name for name in names if name in self.contestants):
            if why_unavailable := ROSTER[name].why_unavailable():
                self.results.note(f"{name} is not available: {why_unavailable}.")
            else:
                able.append(name)
        return able

    @contextmanager
    def turn(self, what: str) -> Iterator[None]:
        """Time one contestant's turn. A failure in it is recorded, and the other turns go on."""
        began = time.monotonic()
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.results.failures.append(f"{what}: {type(error).__name__}: {error}")
        print(f"{what}: {time.monotonic() - began:.1f} s", file=sys.stderr, flush=True)
