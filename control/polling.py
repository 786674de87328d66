"""The one loop in which clients wait: for a result, a drain, a parked run or a single step."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Wait:
    """The clock of one wait. A timeout of None never runs out."""

    def __init__(self, timeout: float | None) -> None:
        self._began = time.monotonic()
        self._timeout = timeout

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def timed_out(self) -> bool:
        return self._timeout is not None and self.elapsed >= self._timeout


def until(look: Callable[[Wait], T | None], timeout: float | None, interval: Callable[[float], float]) -> T:
    """Call `look` until it returns something other than None, and return that.

    `look` itself decides what to return or raise once the wait has timed out. `interval` is given the seconds waited
    so far, and returns how long to sleep before the next call.
    """
    wait = Wait(timeout)
    while (found := look(wait)) is None:
        time.sleep(interval(wait.elapsed))
    return found
