"""Where an agent's branches wait, and where a halt is latched.

One waiter at a time keeps watch for a standstill, so the cost does not grow with the number of branches.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from layby.checkpoints.format.records import Record
from layby.workers.concurrency.modes import Mode, Waker
from layby.workers.concurrency.running_time import running_time
from layby.workers.halts import Halt, Unwind

_REFUSALS_BEFORE_SLOWING = 10_000
_IDLE_AFTER = 0.3


@dataclass(frozen=True)
class Expecting:
    """What, from outside the run, ends a wait."""

    reason: str
    wake_at: float = 0
    awaits: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Waiter:
    waker: Waker
    ready: Callable[[], bool]
    expecting: Expecting | None


class Branches:
    at_standstill: Callable[[bool, float], Awaitable[None]]
    """Called again and again while every waiter waits and no work is under way."""

    def __init__(self, mode: Mode) -> None:
        self.halt: Halt | None = None
        self._mode = mode
        self._waiters: dict[str, _Waiter] = {}
        self._working = 0
        self._closed = False
        self._refusals = 0
        self._last_move = running_time()
        self._changed = threading.Condition()

    @property
    def expecting(self) -> bool:
        return any(waiter.expecting for waiter in list(self._waiters.values()))

    @property
    def idle(self) -> bool:
        """The run is waiting, or its replay stands still. It comes to no gate, so a pause must stop it from outside."""
        return self.expecting or (bool(self._waiters) and self.quiet > _IDLE_AFTER)

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def quiet(self) -> float:
        """Seconds since anything moved."""
        return 0 if self._working else running_time() - self._last_move

    async def enter(self) -> None:
        if self._closed:
            self._refusals += 1
            if self._refusals > _REFUSALS_BEFORE_SLOWING:
                # User code that swallows the unwind in a loop must not starve the process.
                await self._mode.waker().wait(1)
            raise Unwind
        self._mode.note_caller()
        self._last_move = running_time()

    async def until(
        self, step: str, ready: Callable[[], bool], expecting: Expecting | None = None, timeout: float | None = None
    ) -> None:
        """Wait until `ready` or the timeout. Whoever makes it true must `wake` the step."""
        if self._closed:
            raise Unwind
        if ready():
            return
        waiter = _Waiter(self._mode.waker(), ready, expecting)
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        with self._changed:
            self._waiters[step] = waiter
            self._last_move = running_time()
            self._wake_watcher()
        try:
            while not self._closed and not ready() and (left := deadline - time.monotonic()) > 0:
                if self._watcher() is waiter:
                    await self._keep_watch()
                    left = min(left, 0.1 if self._working else 0.002 + min(0.1, self.quiet / 2))
                await waiter.waker.wait(None if left == float("inf") else left)
        finally:
            with self._changed:
                was_watching = self._watcher() is waiter
                del self._waiters[step]
                self._last_move = running_time()
                if was_watching:
                    self._wake_watcher()
        if self._closed:
            raise Unwind

    def wake(self, *steps: str | None) -> None:
        for step in steps:
            if step and (waiter := self._waiters.get(step)):
                waiter.waker.wake()

    def moved(self) -> None:
        self._last_move = running_time()

    def wake_all(self) -> None:
        self.wake(*list(self._waiters))

    def begin_work(self) -> None:
        with self._changed:
            if self._closed:
                raise Unwind
            self._working += 1

    def end_work(self) -> None:
        with self._changed:
            self._working -= 1
            self._last_move = running_time()
            if not self._working:
                self._changed.notify_all()
                self._wake_watcher()

    def close(self, halt: Halt | None = None) -> None:
        """No work begins after this. The first halt stands, unless a later one is graver."""
        with self._changed:
            self._closed = True
            if halt and (self.halt is None or _gravity(halt) > _gravity(self.halt)):
                self.halt = halt
                self._last_move = running_time()
        self.wake_all()

    def wait_for_work(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._working)

    def park_if_worthwhile(self, soon: float, mail: int, timer_at: float, records: Sequence[Record]) -> None:
        """`mail` was counted before this looks at the waiters, so later mail wakes the parked run."""
        waiters = list(self._waiters.values())
        expected = [waiter.expecting for waiter in waiters if waiter.expecting]
        wake_at = min(filter(None, [timer_at, *(each.wake_at for each in expected)]), default=0)
        if not expected or 0 < wake_at <= soon or any(waiter.ready() for waiter in waiters):
            return
        reasons = list(dict.fromkeys(each.reason for each in expected))
        reason = " ".join(reasons[:3]) + (f" And {len(reasons) - 3} more." if len(reasons) > 3 else "")
        awaits = sorted({name for each in expected for name in each.awaits})
        self.close(Halt("waiting", reason, wake_at=wake_at, awaits=awaits, mail=mail, records=tuple(records)))

    async def _keep_watch(self) -> None:
        moved = self._last_move
        waiters = list(self._waiters.values())
        if not self._working and not any(waiter.ready() for waiter in waiters):
            all_seen = self._mode.all_seen(len(waiters))
            # On threads, another branch may have moved while we looked.
            if moved == self._last_move and not self._working:
                await self.at_standstill(all_seen, self.quiet)

    def _watcher(self) -> _Waiter | None:
        with self._changed:
            return next(iter(self._waiters.values()), None)

    def _wake_watcher(self) -> None:
        if watcher := self._watcher():
            watcher.waker.wake()


def _gravity(halt: Halt) -> int:
    return {"fenced": 4, "cancelled": 3, "failed": 2, "blocked": 1}.get(halt.cause, 0)
