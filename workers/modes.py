"""The few things that differ between a sync agent and an async one.

The engine is written once, as coroutines. For a sync agent they block instead of suspending, and `drive` runs
them on the agent's own thread.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from layby.workers import annotations as declared
from layby.workers import user_code
from layby.workers.event_loop import branches, drive, in_thread, run_on_loop, shared_loop, threads

T = TypeVar("T")
Branch = Callable[[], Coroutine[Any, Any, None]]

# Enough turns of the loop for a result to travel up through gather, wait or a task group.
_TURNS_TO_SETTLE = 8
_JOINERS = ("__aexit__", "_aexit", "_wait")


class Bell(Protocol):
    def ring(self) -> None:
        """Safe from any thread."""

    async def wait(self, timeout: float | None) -> None:
        """Return when rung, which uses the ring up, or when the time is over."""


class Mode(Protocol):
    def bell(self) -> Bell: ...

    async def io(self, function: Callable[..., T], *args: Any) -> T:
        """Call something that blocks."""

    async def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        """Call a user's function of either kind. The timeout applies to what can be cancelled."""

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        """Run work to its end, even if the caller is cancelled."""

    async def parallel(self, parts: Sequence[Branch]) -> None: ...

    def note_caller(self) -> None: ...

    def all_waiting(self, waiters: int) -> bool:
        """True only if it is certain that no branch can move until one of our waiters does."""


class Sync:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known = {threading.get_ident()}
        self._moving = 1
        self._foreign_threads = False

    def bell(self) -> Bell:
        return _ThreadBell()

    async def io(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        result = user_code.call(function)
        return run_on_loop(_within(result, timeout)) if inspect.isawaitable(result) else result

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    async def parallel(self, parts: Sequence[Branch]) -> None:
        left = len(parts)

        def run(part: Branch) -> None:
            nonlocal left
            self._known.add(threading.get_ident())
            try:
                drive(part())
            finally:
                with self._lock:
                    left -= 1
                    # The last part to end hands its place back to the caller.
                    self._moving -= bool(left)

        with self._lock:
            self._moving += max(0, len(parts) - 1)
        futures = [threads().submit(contextvars.copy_context().run, run, part) for part in parts]
        for error in [future.exception() for future in futures]:
            if error:
                raise error

    def note_caller(self) -> None:
        self._foreign_threads |= threading.get_ident() not in self._known

    def all_waiting(self, waiters: int) -> bool:
        return not self._foreign_threads and waiters >= self._moving


class Async:
    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self._shielded: set[asyncio.Task[Any]] = set()

    def bell(self) -> Bell:
        return _LoopBell()

    async def io(self, function: Callable[..., T], *args: Any) -> T:
        return await in_thread(function, *args)

    async def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        result = function() if declared.is_async(function) else await in_thread(user_code.call, function)
        # A task of its own, so that a step which cancels its own task cannot cancel the checkpoint.
        return await asyncio.ensure_future(_within(result, timeout)) if inspect.isawaitable(result) else result

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        context = contextvars.copy_context()
        context.run(branches.set, None)
        task = asyncio.get_running_loop().create_task(work, context=context)
        self._shielded.add(task)
        task.add_done_callback(self._shielded.discard)
        return await asyncio.shield(task)

    async def parallel(self, parts: Sequence[Branch]) -> None:
        for error in await asyncio.gather(*(part() for part in parts), return_exceptions=True):
            if error:
                raise error

    def note_caller(self) -> None:
        # An agent that hands its context to another loop has branches that we cannot see.
        if asyncio.get_running_loop() is shared_loop() and (task := asyncio.current_task()) not in self.tasks:
            assert task is not None
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

    def all_waiting(self, waiters: int) -> bool:
        return all(_is_waiting(task) for task in list(self.tasks) if task is not asyncio.current_task())


def _is_waiting(task: asyncio.Task[Any]) -> bool:
    """True if the task awaits a bell or other tasks. A timer, a socket or a lock could wake it without us."""
    future = getattr(task, "_fut_waiter", None)
    if future is None or future.done():
        return False
    if isinstance(future, asyncio.Task) or hasattr(future, "_children"):
        return all(isinstance(child, asyncio.Task) for child in getattr(future, "_children", ()))
    innermost: Any = task.get_coro()
    while hasattr(getattr(innermost, "cr_await", None), "cr_code"):
        innermost = innermost.cr_await
    code = getattr(innermost, "cr_code", None)
    return code is not None and (code is _LoopBell.wait.__code__ or code.co_name in _JOINERS)


async def _within(awaitable: Awaitable[T], timeout: float | None) -> T:
    try:
        async with asyncio.timeout(timeout) as limit:
            return await user_code.awaited(awaitable)
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"it was cancelled at its timeout of {timeout:g}s") from None
        raise


class _ThreadBell:
    def __init__(self) -> None:
        self._rung = threading.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, timeout: float | None) -> None:
        self._rung.wait(timeout)
        self._rung.clear()


class _LoopBell:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._rung: asyncio.Future[None] = self._loop.create_future()

    def ring(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._ring_after, _TURNS_TO_SETTLE)

    async def wait(self, timeout: float | None) -> None:
        timer = None if timeout is None else self._loop.call_later(timeout, self._ring_after, 0)
        try:
            await self._rung
        finally:
            self._rung = self._loop.create_future()
            if timer:
                timer.cancel()

    def _ring_after(self, turns: int) -> None:
        if turns:
            self._loop.call_soon(self._ring_after, turns - 1)
        elif not self._rung.done():
            self._rung.set_result(None)
