"""A run with `durability="buffered"`. Its checkpoints go to the coordinator first, and later to the store in batches.

Any other record is written to the store at once, in one page with the checkpoints that came before it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from layby.broker_config.coordinator.data import Commit, RunRow
from layby.checkpoints.format.records import Checkpoint, Page, Record
from layby.workers.engine.environment import Environment
from layby.workers.engine.worker_run import WorkerRun

_LARGEST_COMMIT = 65_536


class BufferedRun(WorkerRun):
    def __init__(self, env: Environment, row: RunRow) -> None:
        super().__init__(env, row)
        self._unstored: list[tuple[float, Record]] = []
        self._committed = self._stored = 0
        self._in_doubt = False
        """True if the coordinator may have missed a commit. No more are sent until a stored page has covered it."""
        self._ordering = threading.Lock()
        """Keeps the order in which the agent sees records the same as the journal's."""

    def commit(self, record: Checkpoint, send: Callable[[Checkpoint, Commit], bool]) -> None:
        with self._ordering:
            if not self._in_doubt and len(record.value.data if record.value else "") <= _LARGEST_COMMIT:
                self._committed += 1
                self._in_doubt = True
                deferred = self._take_deferred()
                page = Page(writer=self.row.token, records=[*deferred, record], commit=self._committed)
                if send(record, Commit(page.commit, page.model_dump_json(exclude_defaults=True), self._stored)):
                    self._in_doubt = False
                    self._unstored.extend((time.monotonic(), each) for each in page.records)
                    self._apply(page.records)
                    return
                self._deferred[:0] = deferred
        # The checkpoint is too large, or the coordinator did not take it, so it goes straight to the store.
        self.append(record)

    def append(self, *records: Record) -> None:
        self._pending.extend(records)
        with self._writing, self._ordering:
            if batch := self._take_pending():
                self._store(len(self._unstored), self._committed, batch)
                self._in_doubt = False
                self._apply(batch)

    def overdue(self, seconds: float) -> bool:
        return any(time.monotonic() - at >= seconds for at, _ in self._unstored[:1])

    def flush(self, older_than: float = 0) -> None:
        if self.overdue(older_than):
            with self._writing:
                with self._ordering:
                    count, number = len(self._unstored), self._committed
                if self.overdue(older_than) and count:
                    self._store(count, number, [])

    def _store(self, count: int, number: int, more: list[Record]) -> None:
        records = [record for _, record in self._unstored[:count]]
        self._write(Page(writer=self.row.token, records=records + more, commit=number))
        del self._unstored[:count]
        self._stored = number
