"""What an operator does to one run: cancel, retry, signal, resolve, pause, resume."""

from __future__ import annotations

import functools
import json
import secrets
import time
from contextlib import suppress
from typing import Any

from layby.broker_config.coordinator import Entry
from layby.checkpoints.codec import plain
from layby.checkpoints.names import check_label, quoted
from layby.checkpoints.records import ENDED, Checkpoint, Intent, WaitOpened
from layby.control import audit, entries, mail, runs
from layby.control.actors import Actor, whoami
from layby.control.control_change import ControlChange
from layby.control.control_log import CONTROL_LOG
from layby.control.deployment import Deployment
from layby.control.durations import spoken
from layby.control.inputs import SchemaCheck
from layby.control.lane_status import steps_in_flight
from layby.control.recovery import Lookout, recover_orphans
from layby.control.restore import UNKNOWN, entry_from_store, entry_of
from layby.control.tenure import Fenced, Tenure
from layby.errors import BadInput, Damaged, DrainTimeout

_KEEPING = "keeping checkpoints"


def cancel(deployment: Deployment, entry: Entry, actor: Actor) -> None:
    """Steps in flight finish, no other starts, and leases are released. An ended run is left as it is."""
    if entry.awaits == entries.REPAIR:
        raise Damaged(f"Run {quoted(entry.id)} cannot be cancelled until it is repaired. {entry.reason}")
    if entry.state not in ENDED:
        _post(deployment, entry, actor, "cancel")
        _end_without_worker(deployment, entry.id)


def cancel_children(tenure: Tenure) -> None:
    deployment = tenure.deployment

    def cancel_child(child_id: str) -> None:
        if child := entry_of(deployment, child_id):
            cancel(deployment, child, Actor(f"run {tenure.entry.id}", audited=False))

    steps: list[Checkpoint | WaitOpened] = [*tenure.history.checkpoints.values(), *tenure.history.waits.values()]
    for step in steps:
        if step.kind == "spawn":
            with suppress(Damaged):
                tenure.attempt(functools.partial(cancel_child, tenure.entry.run.child_id(step.step)))


def cancel_reason(tenure: Tenure) -> str:
    posted = next(posted for posted in tenure.mail if posted.type == "cancel")
    return f"Cancelled by {posted.by}" + (f": {posted.reason}" if posted.reason else ".")


def retry(deployment: Deployment, entry: Entry, actor: Actor, *, keep_checkpoints: bool = False) -> None:
    if entry.state not in ("failed", "blocked"):
        raise BadInput(f"Run {quoted(entry.id)} is {entry.state}. Only a failed or blocked run can be retried.")
    if entry.awaits == entries.REPAIR:
        audit.record(deployment, actor, "retry", entry)
        _read_again(deployment, entry)
    elif entry.awaits == entries.REMOVAL:
        raise BadInput(f"Run {quoted(entry.id)} is being removed by `layby gc`. Start it again once that is done.")
    elif entry.awaits == entries.RESOLUTION:
        raise BadInput(f"A retry cannot free run {quoted(entry.id)}. {entry.reason}")
    else:
        _post(deployment, entry, actor, "retry", _KEEPING * keep_checkpoints, keep_checkpoints=keep_checkpoints)


def retry_lane(
    deployment: Deployment, lane: str, actor: Actor, *, keep_checkpoints: bool = False
) -> tuple[list[str], list[str]]:
    """Retry every failed or blocked run. Returns their ids, and why the others were left as they are."""
    stuck = list(runs.matching(deployment, lane, ["failed", "blocked"]))
    detail = f"{len(stuck)} failed or blocked runs {_KEEPING * keep_checkpoints}".strip()
    ControlChange(deployment).note(actor.event(deployment.now(), "retry", lanes=[lane], detail=detail))
    retried, refusals = [], []
    for entry in stuck:
        try:
            retry(deployment, entry, Actor(actor.by, actor.reason, audited=False), keep_checkpoints=keep_checkpoints)
        except BadInput as refusal:
            refusals.append(str(refusal))
        else:
            retried.append(entry.id)
    return retried, refusals


def pause(deployment: Deployment, entry: Entry, actor: Actor) -> None:
    """Once this returns, no further step of the run is admitted. Its children go on."""
    if entry.state in ("completed", "cancelled"):
        raise BadInput(f"Run {quoted(entry.id)} is {entry.state}, so there is nothing to pause.")
    if entry.awaits == entries.REPAIR:
        raise Damaged(f"Run {quoted(entry.id)} cannot be paused until it is repaired. {entry.reason}")
    _post(deployment, entry, actor, "pause", lane_paused=_lane_paused(deployment, entry))


def wait_until_parked(deployment: Deployment, run_id: str, timeout: float | None) -> None:
    began, lookout = time.monotonic(), Lookout(deployment)
    while (entry := runs.require(deployment, run_id)).owner:
        waited = time.monotonic() - began
        if timeout is not None and waited >= timeout:
            steps = [
                f"step {quoted(each.step)} for {spoken(each.age)}" for each in steps_in_flight(entry, deployment.now())
            ]
            raise DrainTimeout(
                f"Run {quoted(run_id)} has not parked yet. Its pause stays in place. "
                f"Still in flight on {entry.worker}: {', '.join(steps) or 'no step'}."
            )
        # Its worker may be dead, with no other left to notice.
        lookout.sweep()
        time.sleep(min(0.25, 0.02 + waited / 10))


def resume(deployment: Deployment, entry: Entry, actor: Actor) -> None:
    """Undo `pause`. It lifts no hold of the lane, and answers no wait."""
    if entry.state not in ("completed", "cancelled") and entry.awaits != entries.REPAIR:
        _post(deployment, entry, actor, "resume", lane_paused=_lane_paused(deployment, entry))


def signal(deployment: Deployment, entry: Entry, name: str, value: bytes, actor: Actor) -> None:
    """`name` is that of a `wait_for`, or the id of one open wait. An early signal is kept."""
    check_label("signal name", name)
    if entry.state in ("completed", "cancelled"):
        raise BadInput(f"Run {quoted(entry.id)} is {entry.state}, so no signal can reach it.")
    history, known_as = runs.history_of(deployment, entry), name
    if (over := history.checkpoints.get(name)) and over.kind == "signal" and not over.failure:
        raise BadInput(f"The wait {quoted(over.name)} ({name}) has already been answered by {over.by}.")
    for wait in history.waits.values():
        if wait.kind == "signal" and name in (wait.name, wait.step):
            SchemaCheck(json.loads(wait.answer_schema or "{}")).encode(
                plain(value), f"The answer does not fit {quoted(name)}"
            )
            known_as = wait.name
            break
    _post(deployment, entry, actor, "signal", known_as, name=name, value=deployment.keyring.pack(value))


def resolve(deployment: Deployment, entry: Entry, step: str, result: bytes | None, actor: Actor) -> Intent:
    """Settle a `once` step whose outcome a crash left unknown: with its result, or with None to run it again."""
    doubtful = list(runs.history_of(deployment, entry).intents.values()) if entry.state == "blocked" else []
    if not doubtful:
        raise BadInput(f"Run {quoted(entry.id)} is {entry.state} and has no step to resolve.")
    meant = [intent for intent in doubtful if step in (intent.step, intent.name)]
    if len(meant) != 1:
        choices = ", ".join(f"{intent.step} ({quoted(intent.name)})" for intent in doubtful)
        raise BadInput(f"{quoted(step)} does not name exactly one step to resolve. Give one of these ids: {choices}.")
    if result is not None:
        SchemaCheck(json.loads(meant[0].result_schema or "{}")).encode(
            plain(result), "The result does not fit the step"
        )
    value = None if result is None else deployment.keyring.pack(result)
    detail = f"{meant[0].name}: {'run it again' if result is None else 'result given'}"
    _post(deployment, entry, actor, "resolve", detail, name=meant[0].step, value=value)
    return meant[0]


def _lane_paused(deployment: Deployment, entry: Entry) -> float:
    pulse = deployment.pulse()
    return CONTROL_LOG.cached(pulse).state.paused_seconds(entry.lane, pulse.now)


def _post(deployment: Deployment, entry: Entry, actor: Actor, action: str, detail: str = "", **fields: Any) -> None:
    audit.record(deployment, actor, action, entry, detail)
    mail.post(deployment, entry, type=action, by=actor.by, reason=actor.reason, **fields)


def _end_without_worker(deployment: Deployment, run_id: str) -> None:
    """A parked run with no lease to release needs no agent code to end, so we own it for a moment."""
    me = f"client-{secrets.token_hex(6)}"

    def take(entry: Entry) -> Entry | None:
        idle = not entry.owner and not entry.lease_at and entry.state not in ENDED
        return entries.owned(entry, me, f"{me}.{run_id}", whoami()) if idle else None

    if entry := entries.update(deployment, run_id, take):
        tenure = Tenure(deployment, entry)
        try:
            tenure.load()
            cancel_children(tenure)
            if not tenure.owns_run():
                return
            tenure.rest("cancelled", reason=cancel_reason(tenure))
        except (Fenced, Damaged):
            # The cancel is in the inbox, so a worker will see to it.
            tenure.update(entries.orphaned)
            recover_orphans(deployment)


def _read_again(deployment: Deployment, entry: Entry) -> None:
    def restored(blocked: Entry) -> Entry | None:
        fresh = entry_from_store(deployment.store, blocked.id) if blocked.awaits == entries.REPAIR else None
        if fresh is None:
            return None
        if fresh.lane == UNKNOWN:
            return entries.changed(blocked, reason=fresh.reason)
        # Keep the known length, or a journal that lost its end would pass for whole.
        fresh = entries.changed(fresh, pages=max(fresh.pages, blocked.pages))
        return entries.orphaned(fresh) if fresh.owner else fresh

    entries.announce(deployment, entries.update(deployment, entry.id, restored, entry))
    recover_orphans(deployment)
