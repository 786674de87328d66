"""Changing a run's row in the coordinator, and working a missing row out from the store."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from layby.broker_config.coordinator.data import Change, RunRow
from layby.checkpoints.format.records import Start
from layby.checkpoints.format.run_objects import find_start, inbox_of, journal_of
from layby.checkpoints.stores.protocol import Store
from layby.control.deployment import Deployment
from layby.control.state import transitions
from layby.errors import Damaged

UNKNOWN = "_unknown"
"""The incarnation, lane and agent of a run whose first object cannot be read."""
_TIMERS_AT_ONCE = 1000


def update(
    deployment: Deployment, run_id: str, decide: Callable[[RunRow], RunRow | None], known: RunRow | None = None
) -> RunRow | None:
    """Replace a row with what `decide` returns, and try again if someone else changed it first.

    Returns the new row, or None if the run has no row or `decide` returned None. `known` saves the first read.
    """
    while row := known or deployment.coordinator.get([run_id])[0]:
        new = decide(row)
        if new is None or deployment.coordinator.swap([Change(run_id, row.revision, new)])[0]:
            return new
        known = None
    return None


def fire_timers(deployment: Deployment) -> bool:
    """Queue one batch of the runs whose timers are due. Returns False if this call queued none."""
    due = deployment.coordinator.find("timer", limit=_TIMERS_AT_ONCE)
    return bool(due) and any(
        deployment.coordinator.swap([Change(each.id, each.revision, transitions.runnable(each)) for each in due])
    )


def announce(deployment: Deployment, row: RunRow | None) -> None:
    """Wake a worker if the run can be claimed."""
    if row and row.is_urgent:
        # The lane may be paused. Workers then do not consume its queue, so only a broadcast reaches them.
        deployment.wakeups.wake_all()
    elif row and transitions.is_runnable(row) and row.state != "paused":
        deployment.wakeups.wake_one(row.lane)


def owner_of(token: str) -> str:
    return token.partition(".")[0]


def row_from_store(
    store: Store, run_id: str, *, may_have_messages: bool = True, lengths: Mapping[tuple[str, str], int] | None = None
) -> RunRow | None:
    """Work a run's row out from the store alone. None if there is no such run.

    `lengths` gives the number of pages in each journal, which saves a listing. It may be out of date: a worker that
    trusts too low a number fails at its first write, and then reads the remaining pages.
    """
    row = RunRow(id=run_id, incarnation=UNKNOWN, lane=UNKNOWN, agent=UNKNOWN, created=0)
    try:
        start = find_start(store, run_id)
        if start is None:
            return None
        row = transitions.new_row(start)
        pages = (
            journal_of(store, start.run).last_number() if lengths is None else lengths.get((run_id, row.incarnation), 0)
        )
        return _with_progress(store, start, row, pages, may_have_messages)
    except Damaged as problem:
        return transitions.damaged(row, problem)


def row_of(deployment: Deployment, run_id: str) -> RunRow | None:
    """The run's row. If only the store knows the run, the row is first added to the coordinator."""
    while (row := deployment.coordinator.get([run_id])[0]) is None:
        generation = deployment.snapshot().generation
        restored = row_from_store(deployment.store, run_id)
        if restored is None:
            return None
        if deployment.coordinator.swap([Change(run_id, "", restored)], generation)[0]:
            announce(deployment, restored)
    return row


def _with_progress(store: Store, start: Start, row: RunRow, pages: int, may_have_messages: bool) -> RunRow:
    journal, inbox = journal_of(store, start.run), inbox_of(store, start.run)
    posted = inbox.last_number() if may_have_messages else 0
    if not pages:
        return transitions.with_messages(row, 0, inbox.read_range(1, posted))
    last = journal.read(pages)
    record = last.parked_or_ended
    if record is None:
        # The run has not parked, so the page's writer still owns it. If that worker is dead, a takeover follows.
        owner = owner_of(last.writer)
        return transitions.changed(transitions.owned(row, owner, last.writer, owner), pages=pages, mail=posted)
    row = transitions.after_release(row, record, pages, inbox.read_range(record.mail + 1, posted))
    # A child's worker may have died after ending the child and before waking this run. So the run is queued to check.
    return transitions.runnable(row) if row.state == "waiting" and transitions.waits_for_a_child(record) else row
