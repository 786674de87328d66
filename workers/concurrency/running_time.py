"""A clock for patience. It leaves out the time in which no thread of this process could run.

A step that holds the interpreter's lock stops every other run in its process. That is no sign that those are stuck.
"""

from __future__ import annotations

import threading
import time

from layby.checkpoints.per_process import PerProcess

# The monitor of live runs reads the clock more often than this, unless the process is stalled.
_LONGEST_GAP = 0.25


class _Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = time.monotonic()
        self._seconds = 0.0

    def read(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            self._seconds += min(self._read_at - before, _LONGEST_GAP)
            return self._seconds


_clock = PerProcess(_Clock)


def running_time() -> float:
    """Seconds from an arbitrary start. Whoever waits by it must read it several times a second."""
    return _clock().read()
