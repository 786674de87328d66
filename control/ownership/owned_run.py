"""One owner's time with one run: reading its journal, writing it, and giving the run up.

Every write is create-only on the next number, so of two who think that they own a run, one collides.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from layby.broker_config.coordinator.data import RunRow
from layby.checkpoints.format import bundles
from layby.checkpoints.format.history import History
from layby.checkpoints.format.records import ENDED, InboxMessage, Page, ParkedOrEnded, Record, RunState, Start
from layby.checkpoints.format.run_objects import inbox_of, journal_of, read_start
from layby.control.deployment import Deployment
from layby.control.state import copies, rows, transitions
from layby.control.state.inbox import tell_parent
from layby.errors import Unavailable

T = TypeVar("T")


class Fenced(Exception):
    """The run is somebody else's now."""


class OwnedRun:
    start: Start

    def __init__(self, deployment: Deployment, row: RunRow) -> None:
        self.deployment = deployment
        self.row = row
        self.history = History()
        self.messages: list[InboxMessage] = []
        self.pages = 0
        self.unbundled: list[tuple[int, Page]] = []
        self.on_stored: Callable[[Record], None] = lambda record: None
        self._journal = journal_of(deployment.store, row.run)
        self._inbox = inbox_of(deployment.store, row.run)
        self._pending: list[Record] = []
        self._writing = threading.Lock()
        self._reading = threading.Lock()
        self._bundling = threading.Lock()
        self._fenced = False

    def attempt(self, request: Callable[[], T]) -> T:
        """Every request goes through here. A client gives up at an outage; a worker overrides this to wait."""
        return request()

    def persist(self, write: Callable[[], T]) -> T:
        """Like `attempt`, for writes to the journal."""
        return write()

    def load(self, *, look: bool = True) -> None:
        """Read what we have not read. Without `look`, the journal is taken to be as long as the entry says."""
        if not hasattr(self, "start"):
            copy = copies.start_of(self.deployment, self.row)
            self.start = copy or self.attempt(lambda: read_start(self.deployment.store, self.row.id))
            self.history.inherit(self.start.origin)
        last = max(self.row.pages, self.attempt(self._journal.last_number) if look else 0)
        store, run = self.deployment.store, self.row.run
        pages, loose = self.attempt(lambda: bundles.read_pages(store, run, self.pages + 1, last))
        for number, page in enumerate(pages, self.pages + 1):
            if number in loose and bundles.is_small(page):
                self.unbundled.append((number, page))
            for record in page.records:
                self.history.add(record)
        self.pages = max(self.pages, last)
        self._fenced = False
        self.read_inbox(self.row.mail)

    def read_inbox(self, posted: int) -> None:
        with self._reading:
            self.messages += self.attempt(lambda: self._inbox.read_range(len(self.messages) + 1, posted))

    @property
    def cancelled(self) -> bool:
        return any(mail.type == "cancel" for mail in self.messages)

    @property
    def paused(self) -> bool:
        return bool(self.messages) and transitions.standing_pause(self.messages) is not None

    def append(self, *records: Record) -> None:
        """Return once the records are in the store. Those of parallel steps share one write."""
        self._pending.extend(records)
        with self._writing:
            if batch := self._take_pending():
                self._write(Page(writer=self.row.token, records=batch))
                self._apply(batch)

    def bundle(self) -> None:
        """Spare the next owner most of the journal's requests. It is only a help, so an outage ends it."""
        with self._bundling, suppress(Unavailable):
            while len(self.unbundled) >= bundles.FEWEST_PAGES:
                pages = dict(self.unbundled[: bundles.MOST_PAGES])
                del self.unbundled[: len(pages)]
                bundles.write(self.deployment.store, self.row.run, pages)

    def park_or_end(self, state: RunState, *before: Record, **fields: Any) -> None:
        """Park or end the run: first in the journal, then in the coordinator."""
        leases = [] if state in ENDED else self.history.held_leases()
        if leases:
            fields.update(lease_name=leases[0].name, lease_at=leases[0].expires_at)
        read = fields.get("mail", len(self.messages))
        # A cancel or a resolution that has not had its effect counts as unread, so that it wakes the run again.
        pending = (
            number - 1
            for number, mail in enumerate(self.messages[:read], 1)
            if mail.type == "cancel" or self.history.resolves(number, mail)
        )
        fields["mail"] = read = read if state in ENDED else next(pending, read)
        if state in transitions.PAUSABLE:
            # So does a `layby step` that came while the run was ours.
            if permit := transitions.unused_permit(self.messages, self.history.consumed):
                fields["mail"] = read = min(read, permit - 1)
            if pause := transitions.standing_pause(self.messages[:read]):
                state, reason = "paused", transitions.pause_reason(self.row.id, pause)
                fields.update(reason=reason, runnable=False, wake_at=0, awaits=transitions.AWAITS_RESUME)
        rest = ParkedOrEnded(type="rested", at=self.deployment.now(), state=state, **fields)
        self.append(*before, rest)
        if rest.value:
            copies.keep_result(self.deployment, self.row, rest.value)
        elif state not in ENDED:
            self.bundle()
        self.release(rest)

    def release(self, rest: ParkedOrEnded, **fields: Any) -> None:
        def decide(row: RunRow) -> RunRow:
            # The swap fails if more mail comes, so nothing is slept through.
            self.read_inbox(row.mail)
            return transitions.changed(
                transitions.after_release(row, rest, self.pages, self.messages[rest.mail :]), **fields
            )

        if rest.state in ENDED:
            self.attempt(lambda: tell_parent(self.deployment, self.start))
        rows.announce(self.deployment, self.update(decide))

    def update(self, decide: Callable[[RunRow], RunRow | None]) -> RunRow | None:
        """Change the run's entry, if it is still ours."""

        def if_ours(row: RunRow) -> RunRow | None:
            return decide(row) if row.token == self.row.token else None

        return self.attempt(lambda: rows.update(self.deployment, self.row.id, if_ours, self.row))

    def owns_run(self) -> bool:
        row = self.attempt(lambda: self.deployment.coordinator.get([self.row.id]))[0]
        return row is not None and row.token == self.row.token

    def _take_pending(self) -> list[Record]:
        if self._fenced:
            raise Fenced
        batch = self._pending[:]
        del self._pending[: len(batch)]
        return batch

    def _write(self, page: Page) -> None:
        if self._fenced:
            raise Fenced
        # Set first: if this write raises, the others whose records were in it must not return as stored.
        self._fenced = True
        if not self.persist(lambda: self._journal.write(self.pages + 1, page)):
            raise Fenced
        self._fenced = False
        self.pages += 1
        if bundles.is_small(page):
            self.unbundled.append((self.pages, page))

    def _apply(self, records: list[Record]) -> None:
        for record in records:
            self.history.add(record)
            self.on_stored(record)
