"""A background thread that repeats one function, whatever that function raises."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

from layby.errors import LaybyError

log = logging.getLogger("layby")


class Periodic:
    """Calls `work`, waits, and starts over, until it is stopped. Each call of `work` is one round.

    `wait` is either the seconds between rounds, or a function that does the waiting with `sleep`.
    A LaybyError, such as an outage, goes to `on_problem`, unless the round before ended with the same message.
    Any other error is a bug, and is logged with its traceback under the name `subject`.
    """

    def __init__(
        self,
        name: str,
        subject: str,
        work: Callable[[], object],
        wait: float | Callable[[], object],
        on_problem: Callable[[str], object] = log.error,
    ) -> None:
        self.rounds = 0
        """The liveness check takes the thread to be stuck if this stops growing."""
        self.failing = False
        """Whether the last round ended with a bug."""
        self._subject = subject
        self._work = work
        self._wait = wait if callable(wait) else lambda: self.sleep(wait)
        self._on_problem = on_problem
        self._last_problem = ""
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._repeat, name=f"layby-{name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Start the next round now. If a round is in progress, another follows it at once."""
        self._woken.set()

    def stop(self, timeout: float) -> None:
        """Start no more rounds, and wait up to `timeout` seconds for the one in progress."""
        self._stopped = True
        self.wake()
        self._thread.join(timeout)

    def sleep(self, seconds: float | None) -> bool:
        """Wait that long, or with None for ever. Returns True as soon as the thread is woken or stopped."""
        return self._stopped or self._woken.wait(seconds)

    def _repeat(self) -> None:
        while not self._stopped:
            self._woken.clear()
            try:
                self._work()
                self._last_problem, self.failing = "", False
            except LaybyError as problem:
                if str(problem) != self._last_problem:
                    self._on_problem(str(problem))
                self._last_problem, self.failing = str(problem), False
            except Exception:
                self.failing = True
                log.exception("%s failed, and goes on.", self._subject)
            self.rounds += 1
            self._wait()
