"""Hands claimed runs to Celery's pool, and learns when each is over."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from layby.broker_config.coordinator.data import Entry
from layby.workers.process.slots import run_in_slot

Ended = Callable[[Entry, bool], None]


class Feed(Protocol):
    @property
    def open(self) -> bool:
        """Whether a run that is submitted now would start."""

    @property
    def isolated(self) -> bool:
        """Whether each run has a process to itself."""

    @property
    def stalled(self) -> bool:
        """Whether the pool has been given runs and is running none of them."""

    def submit(self, entry: Entry, ended: Ended) -> None: ...

    def drop_dead_jobs(self) -> list[Entry]:
        """End the jobs whose process has died, and return their runs."""

    def connected(self, hub: Any) -> None: ...

    def disconnected(self) -> None: ...


class ThreadFeed:
    """It needs nothing of Celery's main thread, so runs go on while the broker is away."""

    open = True
    isolated = False
    stalled = False

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    def submit(self, entry: Entry, ended: Ended) -> None:
        try:
            self._pool.apply_async(lambda: ended(entry, run_in_slot(entry)))
            self.stalled = False
        except RuntimeError:
            # The pool has shut down, or cannot start a thread.
            self.stalled = True
            ended(entry, False)

    def drop_dead_jobs(self) -> list[Entry]:
        """A thread cannot die alone."""
        return []

    def connected(self, hub: Any) -> None:
        """Nothing here depends on the connection."""

    def disconnected(self) -> None:
        """Nothing here depends on the connection."""


class ForkFeed:
    """With an event loop, the prefork pool may be used only from the main thread. A pipe wakes that."""

    isolated = True

    def __init__(self, pool: Any, needs_hub: bool) -> None:
        self.open = not needs_hub
        self._pool = pool
        self._needs_hub = needs_hub
        self._waiting: deque[Entry] = deque()
        self._jobs: dict[str, tuple[Entry, Ended]] = {}
        self._pids: dict[str, int] = {}
        self._bell, self._rope = os.pipe()
        os.set_blocking(self._bell, False)

    @property
    def stalled(self) -> bool:
        return bool(self._jobs) and not self._pids

    def submit(self, entry: Entry, ended: Ended) -> None:
        self._jobs[entry.token] = entry, ended
        if self._needs_hub:
            self._waiting.append(entry)
            os.write(self._rope, b".")
        else:
            self._apply(entry)

    def drop_dead_jobs(self) -> list[Entry]:
        # Celery would report it too, but only after a timeout of its own.
        dead = [self._end(token, False) for token, pid in list(self._pids.items()) if not _is_alive(pid)]
        return [entry for entry in dead if entry]

    def connected(self, hub: Any) -> None:
        hub.add_reader(self._bell, self._apply_waiting)
        self.open = True

    def disconnected(self) -> None:
        if self._needs_hub:
            self.open = False
            # Celery drops the jobs that no child has accepted. Should one start after all, it is fenced.
            for token in self._jobs.keys() - self._pids.keys():
                self._end(token, False)

    def _apply_waiting(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._bell, 4096)
        while self._waiting:
            if (entry := self._waiting.popleft()).token in self._jobs:
                self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        self._pool.apply_async(
            run_in_slot,
            args=(entry,),
            accept_callback=lambda pid, at: self._pids.__setitem__(entry.token, pid),
            callback=lambda finished: self._end(entry.token, finished is True),
            error_callback=lambda error: self._end(entry.token, False),
        )

    def _end(self, token: str, finished: bool) -> Entry | None:
        self._pids.pop(token, None)
        if job := self._jobs.pop(token, None):
            entry, ended = job
            ended(entry, finished)
            return entry
        return None


def _is_alive(pid: int) -> bool:
    try:
        # WNOWAIT leaves the exit status for the pool to collect.
        if hasattr(os, "waitid"):
            return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
        os.kill(pid, 0)
    except (ChildProcessError, ProcessLookupError):
        return False
    return True
