"""Looking runs up: by id or by filter, in brief, or for their result."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import get_args

from layby.broker_config.coordinator.data import RunRow
from layby.checkpoints.format import bundles
from layby.checkpoints.format.history import History
from layby.checkpoints.format.records import ENDED, Failure, Model, Page, ParkedOrEnded, RunState
from layby.checkpoints.format.run_objects import journal_of, stored_run_ids
from layby.checkpoints.names import check_name, quoted, unknown
from layby.checkpoints.stores.protocol import in_parallel
from layby.checkpoints.values.payloads import Keyring
from layby.control.deployment import Deployment
from layby.control.log.catalog import CATALOG
from layby.control.log.control_log import CONTROL_LOG
from layby.control.state import copies, rebuild
from layby.control.state.rows import row_of
from layby.control.times import as_time
from layby.errors import BadInput, Damaged, RunBlocked, RunCancelled, RunFailed, Unavailable

STATES: tuple[RunState, ...] = get_args(RunState)
_PAGE = 500
_CANDIDATES = 5
_OUTAGE_PATIENCE = 90.0
# A random id, which has a letter in nearly every case, and the endings of children's ids.
_GENERATED = re.compile(r"(^(?!\d{16})[0-9a-f]{16})?(\.[0-9a-f]{12})*$")


class RunStatus(Model):
    """A run at one moment."""

    id: str
    agent: str
    version: str
    lane: str
    state: RunState
    reason: str | None
    worker: str | None
    created_at: datetime


def require(deployment: Deployment, run_id: str) -> RunRow:
    check_name("run id", run_id)
    rebuild.ready(deployment)
    row = row_of(deployment, run_id)
    if row is None:
        raise BadInput(f"No run has the id {quoted(run_id)}. `layby runs` lists them.")
    return row


def by_prefix(deployment: Deployment, typed: str, *, to_change: bool = False) -> RunRow:
    """For people, who may type only as much of an id as is unique. Programs use `require`."""
    try:
        return require(deployment, typed)
    except BadInput:
        found = ids_starting_with(deployment, check_name("run id", typed), _CANDIDATES + 1)
        if not found:
            raise
    if len(found) > 1:
        shown = ", ".join(found[:_CANDIDATES]) + ", ..." * (len(found) > _CANDIDATES)
        raise BadInput(f"Several runs have an id that starts with {quoted(typed)}: {shown}. Give more of it.")
    if to_change and _cuts_a_number(typed, found[0]):
        raise BadInput(f"No run has the id {quoted(typed)}. If you mean {found[0]}, give that id in full.")
    return require(deployment, found[0])


def _cuts_a_number(prefix: str, run_id: str) -> bool:
    """True for job-1 and job-10. The digits in the parts of an id that Layby generates are not numbers."""
    chosen = _GENERATED.sub("", run_id)
    return prefix[-1].isdigit() and re.match(r"\.?\d", chosen[len(prefix) :]) is not None


def ids_starting_with(deployment: Deployment, prefix: str, limit: int) -> list[str]:
    return sorted(itertools.islice(stored_run_ids(deployment.store, prefix), limit))


def brief(row: RunRow) -> RunStatus:
    agent, _, version = row.agent.partition("@")
    return RunStatus(
        id=row.id,
        agent=agent,
        version=version,
        lane=row.lane,
        state=row.state,
        reason=row.reason or None,
        worker=row.worker if row.owner else None,
        created_at=as_time(row.created),
    )


def matching(
    deployment: Deployment,
    lane: str | None = None,
    states: Sequence[str] = STATES,
    agent: str | None = None,
    before: tuple[float, str] = (float("inf"), ""),
) -> Iterator[RunRow]:
    """Newest first, from below a time of creation and an id."""
    snapshot = rebuild.ready(deployment, with_finished=True)
    catalog = CATALOG.cached(snapshot).state
    lanes = {
        *catalog.lanes,
        *deployment.coordinator.run_counts().counts,
        *CONTROL_LOG.cached(snapshot).state.held_lanes(),
    }
    if lane is not None and lane not in lanes:
        raise unknown("lane", lane, lanes)
    if agent is not None and not catalog.newest(agent):
        raise unknown("agent", agent, {known.name for known in catalog.agents})
    for state in states:
        if state not in STATES:
            raise unknown("run state", state, STATES)
    last, size = before, 64
    while True:
        page = deployment.coordinator.page([lane] if lane else sorted(lanes), states, last[0], size)
        unseen = [row for row in page if (row.created, row.id) < last]
        yield from (row for row in unseen if agent in (None, row.agent, row.agent.partition("@")[0]))
        if len(page) < size:
            return
        # A page of runs that were all created at one instant cannot be paged past, only widened.
        last, size = ((unseen[-1].created, unseen[-1].id), _PAGE) if unseen else (last, size * 2)


def pages_of(deployment: Deployment, row: RunRow) -> list[Page]:
    journal = journal_of(deployment.store, row.run)
    return bundles.read_pages(deployment.store, row.run, 1, max(row.pages, journal.last_number()))[0]


def history_of(deployment: Deployment, row: RunRow) -> History:
    """Without what a fork has inherited."""
    return History.of(pages_of(deployment, row))


def ending(deployment: Deployment, row: RunRow) -> ParkedOrEnded:
    """The record with which a run ended."""
    rest = journal_of(deployment.store, row.run).read(row.pages).parked_or_ended
    assert rest is not None
    return rest


def status_of(deployment: Deployment, row: RunRow) -> RunStatus:
    """Like `brief`, with a failure's message, which the coordinator does not hold."""
    failure = ending(deployment, row).failure if row.state == "failed" else None
    status = brief(row)
    return status.model_copy(update={"reason": described(failure, deployment.keyring)}) if failure else status


def statuses_of(deployment: Deployment, listed: Sequence[RunRow]) -> list[RunStatus]:
    """One run whose journal cannot be read does not spoil the list."""

    def read(row: RunRow) -> RunStatus:
        with suppress(Damaged):
            return status_of(deployment, row)
        return brief(row)

    failed = {status.id: status for status in in_parallel(read, [each for each in listed if each.state == "failed"])}
    return [failed.get(row.id) or brief(row) for row in listed]


def result(deployment: Deployment, row: RunRow) -> bytes:
    """The JSON that an ended or blocked run returned, or the error that says why there is none."""
    if row.state == "completed":
        value = copies.result_of(deployment, row) or ending(deployment, row).value
        return deployment.keyring.unpack(value) if value else b"null"
    error = {"failed": RunFailed, "cancelled": RunCancelled}.get(row.state, RunBlocked)
    raise error(row.id, status_of(deployment, row).reason or "")


def wait_for_runs(
    deployment: Deployment,
    run_ids: Sequence[str],
    timeout: float | None,
    on_progress: Callable[[int], None] = lambda done: None,
) -> dict[str, RunRow]:
    """The runs that have ended or are blocked: all of them, unless the time ran out."""
    settled: dict[str, RunRow] = {}
    began, last_answer = time.monotonic(), None
    while True:
        pending = [run_id for run_id in run_ids if run_id not in settled]
        try:
            for run_id, known in zip(pending, deployment.coordinator.get(pending), strict=True):
                row = known or require(deployment, run_id)
                if row.state in (*ENDED, "blocked"):
                    settled[run_id] = row
            last_answer = time.monotonic()
        except Unavailable:
            # Runs outlive an outage, so a wait that has begun sits one out.
            if last_answer is None or time.monotonic() - last_answer > _OUTAGE_PATIENCE:
                raise
        on_progress(len(settled))
        waited = time.monotonic() - began
        if settled.keys() >= set(run_ids) or (timeout is not None and waited >= timeout):
            return settled
        time.sleep(min(0.25, 0.005 + waited / 20) + len(pending) / 5000)


def described(failure: Failure, keyring: Keyring) -> str:
    message = failure.message(keyring)
    return message if failure.type_name in ("StepFailed", "Unstorable") else f"{failure.type_name}: {message}"
