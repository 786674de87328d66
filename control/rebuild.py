"""Fills an empty coordinator from the store: the holds first, then unfinished runs, then the rest."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from layby.broker_config.coordinator import Change, Pulse
from layby.checkpoints import envelope
from layby.checkpoints.records import Model
from layby.checkpoints.run_objects import JOURNALS, journal_lengths, run_ids_with_mail, stored_run_ids
from layby.checkpoints.store import Store, in_parallel
from layby.control import plain_tasks
from layby.control.catalog import CATALOG
from layby.control.control_log import CONTROL_LOG
from layby.control.deployment import Deployment
from layby.control.restore import entry_from_store
from layby.errors import BadInput, Damaged

FINISHED = "finished/"
_IDENTITY = "deployment.json"
_LOCK_SECONDS = 3
_BATCH = 128
_FEW_FINISHED = 500


class Identity(Model):
    id: str


class Finished(Model):
    """Runs that are over. Only a hint, which lets a rebuild open the gates before it has read them."""

    ids: list[str]


def ready(deployment: Deployment, *, with_finished: bool = False) -> Pulse:
    """Return once the coordinator can be trusted, rebuilding it here unless another process is at it."""
    me = secrets.token_hex(8)
    while True:
        pulse = deployment.pulse()
        check_store(deployment, pulse)
        if ("complete" if with_finished else "ready") in pulse.facts:
            return pulse
        if deployment.coordinator.lock("rebuild", me, _LOCK_SECONDS):
            try:
                _rebuild(deployment, pulse, me)
            finally:
                deployment.coordinator.lock("rebuild", me, 0)
        else:
            time.sleep(0.05)


def check_store(deployment: Deployment, pulse: Pulse) -> None:
    """Refuse to mix one store's truth with live state that was built from another."""
    if "store" not in pulse.facts:
        return
    if deployment.store_checked_in != pulse.generation:
        identity = envelope.load(deployment.store, _IDENTITY, Identity)
        expected, _, location = pulse.facts["store"].partition(" ")
        if identity is None or identity.id != expected:
            raise BadInput(
                f"The coordinator at {deployment.coordinator.location} serves the store that was at {location}, and "
                f"{deployment.store.location} is not that store. Correct LAYBY_STORE_URL, or give this deployment "
                "a LAYBY_NAMESPACE or LAYBY_HOME of its own."
            )
        deployment.store_checked_in = pulse.generation
    if deployment.format < envelope.FORMAT:
        envelope.learn_format(deployment.store, CONTROL_LOG.cached_data(pulse))


def identify(store: Store, new_format: int = envelope.FORMAT) -> Identity:
    """Read the store's identity, creating it if there is none. A store that holds nothing yet gets `new_format`."""
    if identity := envelope.load(store, _IDENTITY, Identity):
        return identity
    in_use = any(any(store.keys(folder)) for folder in ("control/", "catalog/", "runs/"))
    identity = Identity(id=secrets.token_hex(8))
    store.create(_IDENTITY, envelope.wrap(_IDENTITY, identity, store.format if in_use else new_format))
    return envelope.require(store, _IDENTITY, Identity)


def note_finished(deployment: Deployment, run_ids: list[str]) -> None:
    key = f"{FINISHED}{deployment.now():.0f}-{secrets.token_hex(4)}.json"
    envelope.create(deployment.store, key, Finished(ids=run_ids))


def finished_in(store: Store, key: str) -> list[str]:
    with suppress(Damaged):
        return envelope.require(store, key, Finished).ids
    return []


def _rebuild(deployment: Deployment, pulse: Pulse, me: str) -> None:
    store, coordinator = deployment.store, deployment.coordinator
    identity = identify(store)
    coordinator.publish(pulse.generation, "store", 0, f"{identity.id} {store.location}")
    check_store(deployment, deployment.pulse())
    CONTROL_LOG.sync(deployment, pulse)
    catalog = CATALOG.sync(deployment, pulse).state
    if not pulse.ready:
        plain_tasks.await_reports(deployment, list(catalog.plain_lanes))

    run_ids = set(_keeping_lock(deployment, me, stored_run_ids(store)))
    hints = in_parallel(lambda key: finished_in(store, key), list(store.keys(FINISHED)))
    finished = run_ids & {run_id for hint in hints for run_id in hint}
    later = finished if not pulse.ready and len(finished) > _FEW_FINISHED else set()
    # One listing of all journals costs far less than one for each, unless most of them can wait.
    at_once = not pulse.ready and len(run_ids - later) > max(_BATCH, len(later))
    lengths = journal_lengths(_keeping_lock(deployment, me, store.keys(JOURNALS))) if at_once else None
    if _enter(deployment, pulse.generation, sorted(run_ids - later), me, lengths):
        # A pause may have been stored, unconfirmed, while the runs were being read.
        CONTROL_LOG.sync(deployment, pulse)
        for fact in ("ready",) if later else ("complete", "ready"):
            coordinator.publish(pulse.generation, fact, 0, "")
        if run_ids:
            deployment.hints.wake_all()


def _enter(
    deployment: Deployment,
    generation: str,
    run_ids: Sequence[str],
    me: str,
    lengths: Mapping[tuple[str, str], int] | None,
) -> bool:
    """False if the generation ended meanwhile."""
    store, coordinator = deployment.store, deployment.coordinator
    with_mail = run_ids_with_mail(store)
    for first in range(0, len(run_ids), _BATCH):
        batch = run_ids[first : first + _BATCH]
        absent = [run_id for run_id, entry in zip(batch, coordinator.get(batch), strict=True) if entry is None]
        found = in_parallel(
            lambda run_id: entry_from_store(store, run_id, may_have_mail=run_id in with_mail, lengths=lengths), absent
        )
        coordinator.swap([Change(entry.id, "", entry) for entry in found if entry], generation)
        coordinator.lock("rebuild", me, _LOCK_SECONDS)
        if deployment.pulse().generation != generation:
            return False
    return True


def _keeping_lock(deployment: Deployment, me: str, listing: Iterable[str]) -> Iterator[str]:
    for count, item in enumerate(listing, 1):
        if count % 500 == 0:
            deployment.coordinator.lock("rebuild", me, _LOCK_SECONDS)
        yield item
