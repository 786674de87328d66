"""Why an agent stops short of its result, and the exception that unwinds it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from layby.checkpoints.records import Failure


class Unwind(BaseException):
    """Leaves the agent so that the run can park. Swallowing it changes nothing: the halt is latched."""


@dataclass(frozen=True)
class Halt:
    cause: Literal["held", "stopping", "waiting", "blocked", "failed", "cancelled", "fenced"]
    reason: str = ""
    """Holds names, never users' data."""
    problem: str = ""
    """For a block: the reason without its way out."""
    step: str = ""
    """For a block: the recorded step that the code no longer fits."""
    failure: Failure | None = None
    wake_at: float = 0
    awaits: list[str] = field(default_factory=list)
    mail: int | None = None
    """For a wait: how much of the inbox was known not to end it."""


HELD = Halt("held", "Its lane is paused.")
STOPPING = Halt("stopping")
CANCELLED = Halt("cancelled")
FENCED = Halt("fenced")


def blocked(run_id: str, problem: str, way_out: str = "Then run:", flags: str = "", step: str = "") -> Halt:
    return Halt("blocked", f"{problem} {way_out} layby retry {run_id}{flags}", problem=problem, step=step)


def is_unwind(error: BaseException) -> bool:
    return isinstance(error, Unwind) or (isinstance(error, BaseExceptionGroup) and bool(error.subgroup(Unwind)))
