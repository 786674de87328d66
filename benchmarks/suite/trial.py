"""The workloads that only Layby runs. A trial is one of them on one configuration of Layby."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.suite.results import Figure
from benchmarks.suite.session import Session


@dataclass(frozen=True)
class Trial:
    session: Session
    workload: str
    contestant: str
    rounds: int

    def add(self, name: str, unit: str, sample: float) -> Figure:
        return self.session.results.add(self.workload, name, self.contestant, unit, sample)

    def judge(self, figure: Figure, over: Figure | None = None, **target: float) -> None:
        self.session.results.judge(figure, over, **target)


@dataclass(frozen=True)
class LaybyWorkload:
    measure: Callable[[Trial], None]
    """Its docstring is the workload's help."""
    contestants: Sequence[str]
    rounds: int

    def run(self, session: Session, workload: str) -> None:
        if not set(self.contestants) & set(session.contestants):
            session.results.note(f"{workload} was left out: it is for {', '.join(self.contestants)}.")
        for name in session.among(self.contestants):
            with session.turn(f"{workload}, {name}"):
                self.measure(Trial(session, workload, name, session.rounds_or(self.rounds)))
