"""What a run's inbox says of pausing it and of single steps. Pure."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from layby.checkpoints.records import Mail


def standing_pause(inbox: Sequence[Mail]) -> Mail | None:
    last = next((mail for mail in reversed(inbox) if mail.type in ("pause", "resume")), None)
    return last if last and last.type == "pause" else None


def pause_reason(run_id: str, pause: Mail) -> str:
    why = f": {pause.reason.rstrip('.')}" if pause.reason else ""
    return f"Paused by {pause.by}{why}. To carry on: layby resume --run {run_id}"


def paused_seconds(inbox: Sequence[Mail], now: float, lane_paused: float) -> float:
    """How long the run or its lane has been paused, given how long the lane has."""
    total, since = lane_paused, None
    for mail in inbox:
        # On a clock that stands still while the lane is paused, so that no time counts twice.
        if mail.type == "pause" and since is None:
            since = mail.at - mail.lane_paused
        elif mail.type == "resume" and since is not None:
            total, since = total + max(0, mail.at - mail.lane_paused - since), None
    return total + (0 if since is None else max(0, now - lane_paused - since))


def unused_permit(inbox: Sequence[Mail], consumed: Collection[int]) -> int:
    """The number of the first `layby step` that no claim has used up, or 0."""
    return next((number for number, mail in enumerate(inbox, 1) if mail.type == "step" and number not in consumed), 0)
