"""Works a run's entry out from the store alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from layby.broker_config.coordinator.data import Change, Entry
from layby.checkpoints.format.records import Start
from layby.checkpoints.format.run_objects import find_start, inbox_of, journal_of
from layby.checkpoints.stores.protocol import Store
from layby.control.deployment import Deployment
from layby.control.state import transitions
from layby.control.state.transitions import runnable
from layby.errors import Damaged

_TIMERS_AT_ONCE = 1000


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


UNKNOWN = "_unknown"
"""The incarnation, lane and agent of a run whose first object cannot be read."""


def owner_of(token: str) -> str:
    return token.partition(".")[0]


def entry_from_store(
    store: Store, run_id: str, *, may_have_mail: bool = True, lengths: Mapping[tuple[str, str], int] | None = None
) -> Entry | None:
    """`lengths` saves a listing. One that is out of date is safe: a claim that trusts it collides and reads on."""
    entry = Entry(id=run_id, incarnation=UNKNOWN, lane=UNKNOWN, agent=UNKNOWN, created=0)
    try:
        start = find_start(store, run_id)
        if start is None:
            return None
        entry = transitions.new_entry(start)
        pages = (
            journal_of(store, start.run).last_number()
            if lengths is None
            else lengths.get((run_id, entry.incarnation), 0)
        )
        return _with_progress(store, start, entry, pages, may_have_mail)
    except Damaged as problem:
        return transitions.damaged(entry, problem)


def entry_of(deployment: Deployment, run_id: str) -> Entry | None:
    """The coordinator's entry. A run that only the store knows is entered first."""
    while (entry := deployment.coordinator.get([run_id])[0]) is None:
        generation = deployment.pulse().generation
        restored = entry_from_store(deployment.store, run_id)
        if restored is None:
            return None
        if deployment.coordinator.swap([Change(run_id, "", restored)], generation)[0]:
            announce(deployment, restored)
    return entry


def _with_progress(store: Store, start: Start, entry: Entry, pages: int, may_have_mail: bool) -> Entry:
    journal, inbox = journal_of(store, start.run), inbox_of(store, start.run)
    posted = inbox.last_number() if may_have_mail else 0
    if not pages:
        return transitions.with_mail(entry, 0, inbox.read_range(1, posted))
    last = journal.read(pages)
    if last.rest is None:
        # Whoever wrote this page still owns the run. If that worker is dead, its silence will show.
        owner = owner_of(last.writer)
        return transitions.changed(transitions.owned(entry, owner, last.writer, owner), pages=pages, mail=posted)
    entry = transitions.at_rest(entry, last.rest, pages, inbox.read_range(last.rest.mail + 1, posted))
    # A child may have ended without living to say so. The parent looks for itself.
    joins = any(name.startswith(transitions.awaited("child", "")) for name in last.rest.awaits)
    return transitions.runnable(entry) if joins and entry.state == "waiting" else entry
