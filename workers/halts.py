"""Why an agent stops short of its result, and the exception that unwinds it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from layby.checkpoints.format.records import Failure, Intent, Record
from layby.checkpoints.names import quoted
from layby.control.state import transitions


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
    messages_read: int | None = None
    """For a wait: how much of the inbox was known not to end it."""
    records: tuple[Record, ...] = ()
    """These are stored together with the halt."""


HELD = Halt("held", "Its lane is paused.")
STOPPING = Halt("stopping")
YIELDING = STOPPING
"""The run goes back to its queue for a limit, or for a pause of its own, which parking then sees in its inbox."""
CANCELLED = Halt("cancelled")
FENCED = Halt("fenced")


def blocked(run_id: str, problem: str, way_out: str = "Then run:", flags: str = "", step: str = "") -> Halt:
    return Halt("blocked", f"{problem} {way_out} layby retry {run_id}{flags}", problem=problem, step=step)


def in_doubt(run_id: str, intent: Intent, *records: Record) -> Halt:
    problem = (
        "and its type refused the result that was given for it. See the cause with `layby show`"
        if intent.refused
        else "and a fork of this run, or the run that it was forked from, has called it. Decide whether to repeat it"
        if intent.asking
        else "and it is not known whether it took effect. Find out"
    )
    return Halt(
        "blocked",
        f"Step {quoted(intent.name)} may run only once, {problem}, "
        f"then run: layby resolve {run_id} {intent.step} (--result JSON | --rerun)",
        awaits=transitions.AWAITS_RESOLUTION,
        records=records,
    )


def is_unwind(error: BaseException) -> bool:
    return isinstance(error, Unwind) or (isinstance(error, BaseExceptionGroup) and bool(error.subgroup(Unwind)))
