"""How a run's entry in the coordinator moves from state to state. Pure, apart from `update`."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from layby.broker_config.coordinator import Change, Entry
from layby.checkpoints.records import ENDED, Mail, Rested, Start
from layby.control.catalog import agent_key
from layby.control.deployment import Deployment
from layby.control.run_pauses import pause_reason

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
_TIMERS_AT_ONCE = 1000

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


def update(
    deployment: Deployment, run_id: str, decide: Callable[[Entry], Entry | None], known: Entry | None = None
) -> Entry | None:
    """Replace an entry with what `decide` makes of it. None if the run is absent or `decide` declines."""
    while entry := known or deployment.coordinator.get([run_id])[0]:
        new = decide(entry)
        if new is None or deployment.coordinator.swap([Change(run_id, entry.revision, new)])[0]:
            return new
        known = None
    return None


def fire_timers(deployment: Deployment) -> bool:
    """Make a batch of the runs whose timers are due runnable. False if there was none left for us."""
    due = deployment.coordinator.find("timer", limit=_TIMERS_AT_ONCE)
    return bool(due) and any(
        deployment.coordinator.swap([Change(each.id, each.revision, runnable(each)) for each in due])
    )


def announce(deployment: Deployment, entry: Entry | None) -> None:
    """Tell the workers if the run can be claimed."""
    if entry and entry.rank < 0:
        # A paused lane's queue is not consumed, so only a broadcast gets through.
        deployment.hints.wake_all()
    elif entry and entry.rank and entry.state != "paused":
        deployment.hints.wake_one(entry.lane)
