"""Taking runs back from workers that have gone silent or died."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from contextlib import suppress

from pydantic import ValidationError

from layby.broker_config.coordinator.data import Change, RunRow
from layby.checkpoints.format.numbered import NumberedObjects
from layby.checkpoints.format.records import ENDED, Attempt, Checkpoint, Lost, Page, ParkedOrEnded, Record, Retried
from layby.checkpoints.format.run_objects import inbox_of, journal_of, read_start
from layby.checkpoints.stores.protocol import in_parallel
from layby.control.deployment import Deployment
from layby.control.state import rows, transitions
from layby.control.state.inbox import tell_parent
from layby.control.state.members import overdue_members
from layby.errors import Damaged

# Long enough for live workers to be heard again, if the coordinator came back just before we first looked.
PROBATION = 1.5
_BLINK = 2.0


class LostWorkerDetector:
    """Declares a worker lost only after watching it be silent: a gap in our own sight proves nothing."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._failures = deployment.coordinator.failures
        self._last_seen = time.monotonic()
        self._trusted_from = self._last_seen + PROBATION

    def saw_coordinator(self) -> None:
        now, failures = time.monotonic(), self._deployment.coordinator.failures
        if failures != self._failures:
            self._trusted_from = now + self._deployment.settings.worker_timeout
        elif now - self._last_seen > _BLINK:
            self._trusted_from = max(self._trusted_from, now + PROBATION)
        self._failures, self._last_seen = failures, now

    def sweep(self) -> bool:
        """Recover the runs of lost workers. True if some worker is overdue, but it is too soon to say."""
        coordinator = self._deployment.coordinator
        overdue = overdue_members(self._deployment)
        self.saw_coordinator()
        too_soon = time.monotonic() < self._trusted_from
        for member in [] if too_soon else overdue:
            orphan(self._deployment, coordinator.find("owner", member))
            coordinator.retire(member)
        recover_orphans(self._deployment)
        return too_soon and bool(overdue)


def sign_off(deployment: Deployment, member: str) -> None:
    """Recover the runs of a worker that has certainly ended, and take it off the list of workers."""
    # A run that changes meanwhile, as by a signal, is found again.
    while runs := deployment.coordinator.find("owner", member):
        orphan(deployment, runs)
    deployment.coordinator.retire(member)
    recover_orphans(deployment)


def orphan_claims(deployment: Deployment, tokens: Mapping[str, str]) -> None:
    """Orphan those of these runs, given as id to token, that still have that token."""
    found = deployment.coordinator.get(list(tokens))
    orphan(deployment, [row for row in found if row and row.token == tokens[row.id]])


def orphan(deployment: Deployment, runs: list[RunRow]) -> None:
    """From here on, the gate admits none of these runs' steps."""
    deployment.coordinator.swap([Change(row.id, row.revision, transitions.orphaned(row)) for row in runs])


def recover_orphans(deployment: Deployment) -> None:
    if orphans := deployment.coordinator.find("owner", transitions.LOST_OWNER):
        in_parallel(lambda row: _recover(deployment, row), orphans)
        deployment.wakeups.wake_all()
        deployment.meter.flush(deployment.coordinator)


def _recover(deployment: Deployment, orphan: RunRow) -> None:
    def released(row: RunRow) -> RunRow | None:
        if row.token != orphan.token:
            return None
        try:
            return _fence(deployment, row)
        except Damaged as problem:
            return transitions.damaged(row, problem)

    if rows.update(deployment, orphan.id, released, orphan):
        deployment.meter.observe("takeover", orphan.lane)


def _fence(deployment: Deployment, row: RunRow) -> RunRow | None:
    """End the journal with a record of our own, so that the lost owner's next write collides."""
    journal, inbox = journal_of(deployment.store, row.run), inbox_of(deployment.store, row.run)
    while True:
        pages = max(row.pages, journal.last_number())
        last = journal.read(pages) if pages else None
        # After the read: were the run given out meanwhile, we would be fencing its rightful owner.
        current = deployment.coordinator.get([row.id])[0]
        if current is None or current.token != row.token:
            return None
        if last is None:
            return transitions.with_messages(_new_again(deployment, row), 0, inbox.read_range(1, row.mail))
        if last.parked_or_ended:
            break
        journal.write(pages + 1, _adopted(deployment, row, last) or _lost_page(deployment, row, journal, pages))

    if last.parked_or_ended.state in ENDED:
        with suppress(Damaged):
            tell_parent(deployment, read_start(deployment.store, row.id))
    resting = transitions.after_release(
        row, last.parked_or_ended, pages, inbox.read_range(last.parked_or_ended.mail + 1, row.mail)
    )
    first = last.records[0]
    return transitions.changed(resting, lost=json.dumps(first.steps) if isinstance(first, Lost) and first.steps else "")


def _adopted(deployment: Deployment, row: RunRow, last: Page) -> Page | None:
    """What a buffered run's owner committed and did not live to store. The gate takes no more of its commits."""
    records: list[Record] = []
    number = last.commit
    for text in deployment.coordinator.buffer(row.id):
        try:
            committed = Page.model_validate_json(text)
        except ValidationError:
            raise Damaged("The run's buffer holds a record that this Layby does not know. Upgrade Layby.") from None
        # After a gap, which an emptied coordinator leaves, the rest would not replay.
        if committed.writer == last.writer and committed.commit == number + 1:
            records += committed.records
            number += 1
    return Page(writer=last.writer, records=records, commit=number) if records else None


def _new_again(deployment: Deployment, row: RunRow) -> RunRow:
    return transitions.new_row(read_start(deployment.store, row.id))


def _lost_page(deployment: Deployment, row: RunRow, journal: NumberedObjects[Page], pages: int) -> Page:
    since_progress, finished = _since_progress(journal, pages)
    crashes = 1 + sum(isinstance(record, Lost) for record in since_progress)
    steps = [flight["name"] for flight in json.loads(row.flights or "[]") if flight["step"] not in finished]
    blocked = crashes >= transitions.CRASHES_TO_BLOCK
    reason = (
        f"Its worker died {crashes} times without a checkpoint between"
        + (f', last in step "{steps[0]}"' if steps else "")
        + f". Mend the cause, then run: layby retry {row.id}"
    )
    now = deployment.now()
    rest = ParkedOrEnded(
        type="rested",
        at=now,
        state="blocked" if blocked else "queued",
        reason=reason if blocked else "",
        runnable=not blocked,
        mail=_messages_handled(deployment, row) if blocked else 0,
        crashes=crashes,
        lease_name=row.lease_name,
        lease_at=row.lease_at,
    )
    return Page(writer=row.token, records=[Lost(type="lost", at=now, worker=row.worker, steps=steps), rest])


def _since_progress(journal: NumberedObjects[Page], pages: int) -> tuple[list[Record], set[str]]:
    """The records after the last progress, and the steps that the page with that progress finished."""
    records: list[Record] = []
    for number in range(pages, 0, -1):
        page = journal.read(number).records
        if any(isinstance(record, Checkpoint | Attempt | Retried) for record in page):
            return records, {record.step for record in page if isinstance(record, Checkpoint)}
        records += page
    return records, set()


def _messages_handled(deployment: Deployment, row: RunRow) -> int:
    """Old retries must not free the run again, but a cancel that it never acted on must still reach it."""
    inbox = inbox_of(deployment.store, row.run).read_range(1, row.mail)
    return next((read for read, mail in enumerate(inbox) if mail.type == "cancel"), row.mail)
