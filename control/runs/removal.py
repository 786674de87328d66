"""`layby gc`: removing finished runs, safely beside live workers and zombies.

A failed run is first sent a cancel, which a retry collides with. Each run is then marked in the coordinator.
Deleting its first object is what removes it.
What a zombie writes afterwards lies under an incarnation that nobody reads, and the next sweep takes it away.
"""

from __future__ import annotations

import itertools
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from layby.broker_config.coordinator.data import Change, Entry
from layby.checkpoints.format.records import ENDED, Mail, RunRef
from layby.checkpoints.format.run_objects import find_start, inbox_of, journal_of, start_key, stored_run_ids
from layby.checkpoints.stores.protocol import in_parallel
from layby.control.deployment import Deployment
from layby.control.log.actors import Actor
from layby.control.log.change import ControlChange
from layby.control.log.control_log import NO_CHANGE
from layby.control.runs import borrowing, lookup, once_claims
from layby.control.runs.decisions import BY_GC
from layby.control.state import rebuild, transitions
from layby.control.state.rows import entry_of
from layby.control.times import as_time, rfc3339
from layby.errors import Damaged

_BATCH = 64


@dataclass
class Removal:
    runs: list[str] = field(default_factory=list)
    kept_for_parents: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    stray_objects: int = 0


def remove_finished(
    deployment: Deployment,
    older_than: float,
    *,
    dry_run: bool,
    reason: str = "",
    on_progress: Callable[[int], None] = lambda done: None,
) -> Removal:
    """Remove the runs that ended at least `older_than` seconds ago and that no unfinished parent needs."""
    pulse = rebuild.ready(deployment, with_finished=True)
    removal, before = Removal(), pulse.now - older_than
    candidates = [entry for entry in lookup.matching(deployment, states=ENDED) if entry.created <= before]
    verdicts = in_parallel(lambda entry: _examine(deployment, entry, before), candidates)
    removal.damaged = [entry.id for entry, verdict in zip(candidates, verdicts, strict=True) if verdict is None]
    # Oldest first, so that a failed parent, which a retry could revive, is gone before its children are judged.
    old = [(entry, verdict[1]) for entry, verdict in zip(candidates, verdicts, strict=True) if verdict and verdict[0]]
    if not dry_run:
        which = f"{len(old)} runs that ended before {rfc3339(as_time(before))}"
        detail = f"{which}, unless a parent needs them" if old else f"{NO_CHANGE}: {which}"
        ControlChange(deployment).note(Actor(reason=reason).event(pulse.now, "gc", detail=detail))
    if old and not dry_run:
        _drop_hints(deployment, {entry.id for entry, _ in old})
    borrowed = borrowing.still_needed(deployment, tidy=not dry_run)
    gone: set[RunRef] = set()
    for batch in _parents_first(old[::-1]):
        needed = in_parallel(
            lambda pair: pair[0].id in borrowed or (pair[1] not in gone and _needs_children(deployment, pair[1])), batch
        )
        removal.kept_for_parents += (entry.id for (entry, _), keep in zip(batch, needed, strict=True) if keep)
        doomed = [entry for (entry, _), keep in zip(batch, needed, strict=True) if not keep]
        for entry in doomed if dry_run else _remove(deployment, pulse.generation, doomed):
            gone.add(entry.run)
            removal.runs.append(entry.id)
        on_progress(len(removal.runs))
    strays = _strays(deployment)
    removal.stray_objects = len(strays)
    if not dry_run:
        deployment.store.delete(strays)
        once_claims.remove_unused(deployment)
    return removal


def _examine(deployment: Deployment, entry: Entry, before: float) -> tuple[bool, RunRef | None] | None:
    """Whether the run ended long enough ago, and its parent. None if it cannot be read."""
    try:
        start = find_start(deployment.store, entry.id)
        if entry.awaits == transitions.REMOVAL:
            return True, None
        return (lookup.ending(deployment, entry).at <= before, start.parent) if start else None
    except Damaged:
        return None


def _parents_first(old: Sequence[tuple[Entry, RunRef | None]]) -> Iterator[list[tuple[Entry, RunRef | None]]]:
    """Batches in which no run meets its parent."""
    batch: dict[RunRef | None, tuple[Entry, RunRef | None]] = {}
    for entry, parent in old:
        if len(batch) == _BATCH or parent in batch:
            yield list(batch.values())
            batch = {}
        batch[entry.run] = entry, parent
    yield list(batch.values())


def _needs_children(deployment: Deployment, parent: RunRef | None) -> bool:
    entry = entry_of(deployment, parent.id) if parent else None
    if entry is None or entry.awaits == transitions.REPAIR:
        return entry is not None
    return entry.run == parent and entry.state not in ("completed", "cancelled")


def _remove(deployment: Deployment, generation: str, doomed: Sequence[Entry]) -> list[Entry]:
    coordinator, store = deployment.coordinator, deployment.store
    doomed = list(itertools.compress(doomed, in_parallel(lambda entry: _forbid_retry(deployment, entry), doomed)))
    marks = [
        Change(entry.id, entry.revision, transitions.changed(entry, awaits=transitions.REMOVAL)) for entry in doomed
    ]
    marked = [mark.entry for mark in itertools.compress(marks, coordinator.swap(marks, generation)) if mark.entry]

    def delete(entry: Entry) -> None:
        # After an interrupted removal, the id may belong to a new run already.
        if (start := find_start(store, entry.id)) and start.run == entry.run:
            store.delete([start_key(entry.id)])
        coordinator.swap([Change(entry.id, entry.revision, None)])
        for folder in (journal_of(store, entry.run).folder, inbox_of(store, entry.run).folder):
            store.delete(list(store.keys(folder)))

    in_parallel(delete, marked)
    return marked


def _forbid_retry(deployment: Deployment, entry: Entry) -> bool:
    """False if a decision has reached the run since its entry was read."""
    if entry.state != "failed" or entry.awaits == transitions.REMOVAL:
        return True
    inbox = inbox_of(deployment.store, entry.run)
    cancel = Mail(type="cancel", name=BY_GC, by="layby gc", write=secrets.token_hex(8), at=deployment.now())
    if inbox.write(entry.mail + 1, cancel):
        return True
    earlier = inbox.find(entry.mail + 1)
    return earlier is None or (earlier.type, earlier.name) == ("cancel", BY_GC)


def _drop_hints(deployment: Deployment, run_ids: set[str]) -> None:
    """A hint must not call a later run with the same id finished. This also gathers the hints into one object."""
    store = deployment.store
    keys = list(store.keys(rebuild.FINISHED))
    hinted = {run_id for hint in in_parallel(lambda key: rebuild.finished_in(store, key), keys) for run_id in hint}
    if kept := sorted(hinted - run_ids):
        rebuild.note_finished(deployment, kept)
    store.delete(keys)


def _strays(deployment: Deployment) -> list[str]:
    """What zombies and interrupted removals have left of runs that are gone."""
    store = deployment.store
    folders: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key in itertools.chain(store.keys("journals/"), store.keys("inboxes/")):
        if len(parts := key.split("/")) == 4:
            folders[parts[1], parts[2]].append(key)
    # Listed second: a run's first object is written before any other, so a new run cannot look like a stray.
    alive = set(stored_run_ids(store))
    ids = sorted({run_id for run_id, _ in folders})
    known = dict(zip(ids, deployment.coordinator.get(ids), strict=True))

    def is_stray(run_id: str, incarnation: str) -> bool:
        entry = known[run_id]
        if entry and (entry.incarnation == incarnation or entry.awaits == transitions.REPAIR):
            return False
        try:
            start = find_start(store, run_id) if run_id in alive else None
        except Damaged:
            return False
        return start is None or start.run.incarnation != incarnation

    return [key for folder, keys in folders.items() if is_stray(*folder) for key in keys]
