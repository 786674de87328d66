"""A clock that leaves out the time in which no thread of this process could run.

A step that holds the interpreter's lock stalls every other run in its process. The engine measures with this clock how
long an agent has made no progress, so that it does not take those runs to be stuck.
"""

from __future__ import annotations

import os
import threading
import time

# The monitor of live runs reads the clock more often than this, unless the process is stalled.
_LONGEST_GAP = 0.25


class _Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = time.monotonic()
        self._seconds = 0.0
        # Another thread may hold the lock at a fork, and the child would never see it released.
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    def read(self) -> float:
        """Seconds from an arbitrary start. Code that waits by this clock must read it several times a second."""
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            self._seconds += min(self._read_at - before, _LONGEST_GAP)
            return self._seconds


running_time = _Clock().read
