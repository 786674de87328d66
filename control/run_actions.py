"""What an operator does to one run: cancel, retry, signal, resolve."""

from __future__ import annotations

import functools
import json
import secrets
from contextlib import suppress

from layby.broker_config.coordinator import Entry
from layby.checkpoints.codec import plain
from layby.checkpoints.names import check_label, quoted
from layby.checkpoints.records import ENDED, Checkpoint, WaitOpened
from layby.control import entries, mail, runs
from layby.control.deployment import Deployment
from layby.control.inputs import SchemaCheck
from layby.control.recovery import recover_orphans
from layby.control.restore import UNKNOWN, entry_from_store, entry_of
from layby.control.tenure import Fenced, Tenure
from layby.errors import BadInput, Damaged


def cancel(deployment: Deployment, entry: Entry, by: str = "") -> None:
    """Steps in flight finish, no other starts, and leases are released. An ended run is left as it is."""
    if entry.awaits == entries.REPAIR:
        raise Damaged(f"Run {quoted(entry.id)} cannot be cancelled until it is repaired. {entry.reason}")
    if entry.state not in ENDED:
        mail.post(deployment, entry, type="cancel", by=by or mail.whoami())
        _end_without_worker(deployment, entry.id)


def cancel_children(tenure: Tenure) -> None:
    deployment = tenure.deployment

    def cancel_child(child_id: str) -> None:
        if child := entry_of(deployment, child_id):
            cancel(deployment, child, by=f"run {tenure.entry.id}")

    steps: list[Checkpoint | WaitOpened] = [*tenure.history.checkpoints.values(), *tenure.history.waits.values()]
    for step in steps:
        if step.kind == "spawn":
            with suppress(Damaged):
                tenure.attempt(functools.partial(cancel_child, tenure.entry.run.child_id(step.step)))


def cancel_reason(tenure: Tenure) -> str:
    return f"Cancelled by {next(posted.by for posted in tenure.mail if posted.type == 'cancel')}."


def retry(deployment: Deployment, entry: Entry, *, keep_checkpoints: bool = False, by: str = "") -> None:
    if entry.state not in ("failed", "blocked"):
        raise BadInput(f"Run {quoted(entry.id)} is {entry.state}. Only a failed or blocked run can be retried.")
    if entry.awaits == entries.REPAIR:
        _read_again(deployment, entry)
    elif entry.awaits == entries.REMOVAL:
        raise BadInput(f"Run {quoted(entry.id)} is being removed by `layby gc`. Start it again once that is done.")
    elif entry.awaits == entries.RESOLUTION:
        raise BadInput(f"A retry cannot free run {quoted(entry.id)}. {entry.reason}")
    else:
        mail.post(deployment, entry, type="retry", by=by or mail.whoami(), keep_checkpoints=keep_checkpoints)


def signal(deployment: Deployment, entry: Entry, name: str, value: bytes, by: str = "") -> None:
    """`name` is that of a `wait_for`, or the id of one open wait. An early signal is kept."""
    check_label("signal name", name)
    if entry.state in ("completed", "cancelled"):
        raise BadInput(f"Run {quoted(entry.id)} is {entry.state}, so no signal can reach it.")
    for wait in runs.history_of(deployment, entry).waits.values():
        if wait.kind == "signal" and name in (wait.name, wait.step):
            SchemaCheck(json.loads(wait.answer_schema or "{}")).encode(
                plain(value), f"The answer does not fit {quoted(name)}"
            )
            break
    mail.post(deployment, entry, type="signal", name=name, value=deployment.keyring.pack(value), by=by or mail.whoami())


def resolve(deployment: Deployment, entry: Entry, step: str, result: bytes | None, by: str = "") -> None:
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
    mail.post(deployment, entry, type="resolve", name=meant[0].step, value=value, by=by or mail.whoami())


def _end_without_worker(deployment: Deployment, run_id: str) -> None:
    """A parked run with no lease to release needs no agent code to end, so we own it for a moment."""
    me = f"client-{secrets.token_hex(6)}"

    def take(entry: Entry) -> Entry | None:
        idle = not entry.owner and not entry.lease_at and entry.state not in ENDED
        return entries.owned(entry, me, f"{me}.{run_id}", mail.whoami()) if idle else None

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
