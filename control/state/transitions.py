"""How a run's entry in the coordinator moves from state to state. Pure, apart from `update`."""

from __future__ import annotations

import json
import secrets
from collections.abc import Collection, Sequence
from typing import Any

from layby.broker_config.coordinator.data import REMOVAL, REPAIR, RESOLUTION, RESUME, SUSPECT, RunRow
from layby.checkpoints.format.records import ENDED, InboxMessage, ParkedOrEnded, Start
from layby.control.log.catalog import agent_key

LOST_OWNER = "lost"
"""The owner of runs whose worker was declared lost, until their journals are fenced."""

AWAITS_RESOLUTION: list[str] = json.loads(RESOLUTION)
AWAITS_RESUME: list[str] = json.loads(RESUME)

PAUSABLE = ("queued", "paused", "waiting")

CRASHES_TO_SUSPECT = 2
CRASHES_TO_BLOCK = 3

# Added to the time of creation, these put cancels and single steps first, then runs that have started, then new ones.
_URGENT, _STARTED, _NEW = -1e10, 0, 1e10


def changed(row: RunRow, **fields: Any) -> RunRow:
    return row.model_copy(update={**fields, "revision": secrets.token_hex(8)})


def new_row(start: Start) -> RunRow:
    agent = agent_key(start.agent, start.version)
    blank = RunRow(id=start.run.id, incarnation=start.run.incarnation, lane=start.lane, agent=agent, created=start.at)
    return changed(blank, queue=agent, rank=start.at + _NEW)


def runnable(row: RunRow, *, urgent: bool = False) -> RunRow:
    state = "paused" if row.state == "paused" else "queued"
    rank = row.created + (_URGENT if urgent else _STARTED)
    return changed(row, state=state, rank=rank, wake_at=0, awaits="", reason=row.reason if state == "paused" else "")


def owned(row: RunRow, owner: str, token: str, worker: str) -> RunRow:
    return changed(row, state="running", owner=owner, token=token, worker=worker, rank=0, wake_at=0, reason="")


def orphaned(row: RunRow) -> RunRow:
    return changed(row, owner=LOST_OWNER, token=f"{LOST_OWNER}.{row.token}")


def marked_for_removal(row: RunRow) -> RunRow:
    return changed(row, awaits=REMOVAL)


def damaged(row: RunRow, problem: Exception) -> RunRow:
    reason = f"{problem} Then run: layby retry {row.id}"
    return changed(row, state="blocked", reason=reason, awaits=REPAIR, owner="", token="", rank=0, wake_at=0)


def after_release(row: RunRow, rest: ParkedOrEnded, pages: int, unread: Sequence[InboxMessage]) -> RunRow:
    """The entry of a run whose journal ends with `rest`. `unread` is the inbox after `rest.mail`."""
    resting = changed(
        row,
        state=rest.state,
        reason=rest.reason,
        queue=row.agent + (SUSPECT if rest.crashes >= CRASHES_TO_SUSPECT else ""),
        rank=0,
        owner="",
        token="",
        wake_at=rest.wake_at,
        awaits=json.dumps(rest.awaits) if rest.awaits else "",
        pages=pages,
        lease_name=rest.lease_name,
        lease_at=rest.lease_at,
    )
    return with_messages(runnable(resting) if rest.runnable else resting, rest.mail, unread)


def with_messages(row: RunRow, read: int, unread: Sequence[InboxMessage]) -> RunRow:
    """Note the inbox entries after number `read`, and wake the run if one of them is what it needs."""
    for mail in unread:
        if row.owner or row.needs_repair or row.being_removed:
            break
        if mail.type == "pause" and row.state in PAUSABLE and not row.is_urgent:
            row = changed(row, state="paused", reason=pause_reason(row.id, mail), awaits=RESUME, rank=0, wake_at=0)
        elif mail.type == "resume" and row.paused_alone:
            row = runnable(changed(row, state="queued"))
        elif _wakes(row, mail):
            row = runnable(row, urgent=mail.type in ("cancel", "step") or row.is_urgent)
    return changed(row, mail=max(row.mail, read + len(unread)))


def awaited(message_type: str, name: str) -> str:
    return f"{message_type}:{name}"


def _wakes(row: RunRow, mail: InboxMessage) -> bool:
    if mail.type == "cancel":
        return row.state not in ENDED
    if mail.type == "step":
        return row.state in PAUSABLE
    if mail.type in ("retry", "resolve"):
        return row.state in ("blocked", "failed")
    return row.state == "waiting" and awaited(mail.type, mail.name) in json.loads(row.awaits or "[]")


def standing_pause(inbox: Sequence[InboxMessage]) -> InboxMessage | None:
    last = next((mail for mail in reversed(inbox) if mail.type in ("pause", "resume")), None)
    return last if last and last.type == "pause" else None


def pause_reason(run_id: str, pause: InboxMessage) -> str:
    why = f": {pause.reason.rstrip('.')}" if pause.reason else ""
    return f"Paused by {pause.by}{why}. To carry on: layby resume --run {run_id}"


def paused_seconds(inbox: Sequence[InboxMessage], now: float, lane_paused: float) -> float:
    """How long the run or its lane has been paused, given how long the lane has."""
    total, since = lane_paused, None
    for mail in inbox:
        # On a clock that stands still while the lane is paused, so that no time counts twice.
        if mail.type == "pause" and since is None:
            since = mail.at - mail.lane_paused
        elif mail.type == "resume" and since is not None:
            total, since = total + max(0, mail.at - mail.lane_paused - since), None
    return total + (0 if since is None else max(0, now - lane_paused - since))


def unused_permit(inbox: Sequence[InboxMessage], consumed: Collection[int]) -> int:
    """The number of the first `layby step` that no claim has used up, or 0."""
    return next((number for number, mail in enumerate(inbox, 1) if mail.type == "step" and number not in consumed), 0)
