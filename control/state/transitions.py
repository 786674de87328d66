"""How a run's entry in the coordinator moves from state to state. Pure, apart from `update`."""

from __future__ import annotations

import json
import secrets
from collections.abc import Collection, Sequence
from typing import Any

from layby.broker_config.coordinator.data import Entry
from layby.checkpoints.format.records import ENDED, Mail, Rested, Start
from layby.control.log.catalog import agent_key

ORPHANAGE = "lost"
"""The owner of runs whose worker was declared lost, until their journals are fenced."""
REPAIR = '["repair"]'
"""What a run awaits when it is blocked by a damaged object. Nothing may be written to its journal."""
RESOLUTION = '["resolve"]'
"""What a run awaits when a crash has left the outcome of a `once` step unknown."""
REMOVAL = '["removal"]'
"""What a run awaits once `gc` has begun to remove it."""
RESUME = '["resume"]'
"""What a run awaits when it has been paused by itself, and not with its lane."""
SUSPECT = "!"
"""Ends the queue name of runs that may be what kills their workers."""

PAUSABLE = ("queued", "paused", "waiting")

CRASHES_TO_SUSPECT = 2
CRASHES_TO_BLOCK = 3

# Added to the time of creation, these put cancels and single steps first, then runs that have started, then new ones.
_URGENT, _STARTED, _NEW = -1e10, 0, 1e10


def changed(entry: Entry, **fields: Any) -> Entry:
    return entry.model_copy(update={**fields, "revision": secrets.token_hex(8)})


def new_entry(start: Start) -> Entry:
    agent = agent_key(start.agent, start.version)
    blank = Entry(id=start.run.id, incarnation=start.run.incarnation, lane=start.lane, agent=agent, created=start.at)
    return changed(blank, queue=agent, rank=start.at + _NEW)


def runnable(entry: Entry, *, urgent: bool = False) -> Entry:
    state = "paused" if entry.state == "paused" else "queued"
    rank = entry.created + (_URGENT if urgent else _STARTED)
    return changed(
        entry, state=state, rank=rank, wake_at=0, awaits="", reason=entry.reason if state == "paused" else ""
    )


def owned(entry: Entry, owner: str, token: str, worker: str) -> Entry:
    return changed(entry, state="running", owner=owner, token=token, worker=worker, rank=0, wake_at=0, reason="")


def orphaned(entry: Entry) -> Entry:
    return changed(entry, owner=ORPHANAGE, token=f"{ORPHANAGE}.{entry.token}")


def damaged(entry: Entry, problem: Exception) -> Entry:
    reason = f"{problem} Then run: layby retry {entry.id}"
    return changed(entry, state="blocked", reason=reason, awaits=REPAIR, owner="", token="", rank=0, wake_at=0)


def at_rest(entry: Entry, rest: Rested, pages: int, unread: Sequence[Mail]) -> Entry:
    """The entry of a run whose journal ends with `rest`. `unread` is the inbox after `rest.mail`."""
    resting = changed(
        entry,
        state=rest.state,
        reason=rest.reason,
        queue=entry.agent + (SUSPECT if rest.crashes >= CRASHES_TO_SUSPECT else ""),
        rank=0,
        owner="",
        token="",
        wake_at=rest.wake_at,
        awaits=json.dumps(rest.awaits) if rest.awaits else "",
        pages=pages,
        lease_name=rest.lease_name,
        lease_at=rest.lease_at,
    )
    return with_mail(runnable(resting) if rest.runnable else resting, rest.mail, unread)


def with_mail(entry: Entry, read: int, unread: Sequence[Mail]) -> Entry:
    """Note the inbox entries after number `read`, and wake the run if one of them is what it needs."""
    for mail in unread:
        if entry.owner or entry.awaits in (REPAIR, REMOVAL):
            break
        if mail.type == "pause" and entry.state in PAUSABLE and entry.rank >= 0:
            entry = changed(
                entry, state="paused", reason=pause_reason(entry.id, mail), awaits=RESUME, rank=0, wake_at=0
            )
        elif mail.type == "resume" and entry.awaits == RESUME:
            entry = runnable(changed(entry, state="queued"))
        elif _wakes(entry, mail):
            entry = runnable(entry, urgent=mail.type in ("cancel", "step") or entry.rank < 0)
    return changed(entry, mail=max(entry.mail, read + len(unread)))


def awaited(mail_type: str, name: str) -> str:
    return f"{mail_type}:{name}"


def _wakes(entry: Entry, mail: Mail) -> bool:
    if mail.type == "cancel":
        return entry.state not in ENDED
    if mail.type == "step":
        return entry.state in PAUSABLE
    if mail.type in ("retry", "resolve"):
        return entry.state in ("blocked", "failed")
    return entry.state == "waiting" and awaited(mail.type, mail.name) in json.loads(entry.awaits or "[]")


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
