"""Reads from a task's stack what it is waiting for, to tell a replay that is stuck from one that is only slow."""

from __future__ import annotations

import asyncio
import enum
import gc
from collections.abc import Container
from types import FrameType
from typing import Any

from layby.workers.concurrency.agent_tasks import AgentTasks
from layby.workers.concurrency.modes import LoopWaker


class Awaits(enum.Enum):
    EVENT = enum.auto()
    """An event or a queue. Another task of the agent is the most likely to set it."""
    LOCK = enum.auto()
    """A lock or a semaphore, which another run may be holding."""
    SLEEP = enum.auto()
    POLL = enum.auto()
    """One of many sleeps in a row, as in a heartbeat."""
    JOB = enum.auto()
    """A thread or a subprocess."""
    OUTSIDE = enum.auto()
    """Anything else, such as a socket."""


# What a task awaits, by the name of its innermost coroutine. None means Layby itself, or other tasks of the agent,
# which are inspected separately.
_KNOWN = {
    LoopWaker.wait.__qualname__: None,
    "TaskGroup.__aexit__": None,
    "TaskGroup._aexit": None,
    "_cancel_and_wait": None,
    "Event.wait": Awaits.EVENT,
    "Queue.get": Awaits.EVENT,
    "Queue.put": Awaits.EVENT,
    "Queue.join": Awaits.EVENT,
    "Condition.wait": Awaits.EVENT,
    "Lock.acquire": Awaits.LOCK,
    "Semaphore.acquire": Awaits.LOCK,
    "sleep": Awaits.SLEEP,
}


def awaits(task: asyncio.Task[Any], siblings: Container[Any]) -> Awaits | None:
    """What the task is waiting for. None if only Layby or another task of the agent can wake it."""
    future = getattr(task, "_fut_waiter", None)
    frames = _frames(task.get_coro())
    if future is None or future.done() or not frames:
        return Awaits.OUTSIDE
    names = [frame.f_code.co_qualname for frame in frames]
    if AgentTasks.settled.__qualname__ in names:
        return Awaits.OUTSIDE
    if "Process.wait" in names or "Process.communicate" in names:
        return Awaits.JOB
    if any(name.endswith("._wait_for_one") for name in names):
        return None
    if isinstance(future, asyncio.Task):
        return None if future in siblings else Awaits.OUTSIDE
    if hasattr(future, "_children"):
        return _of_futures(future._children, siblings)
    if names[-1] in ("_wait", "wait_for") and frames[-1].f_globals["__name__"] == "asyncio.tasks":
        local = frames[-1].f_locals
        return _of_futures(local.get("fs") or [local.get("fut")], siblings) and Awaits.EVENT
    shielded = any("shield." in getattr(callback, "__qualname__", "") for callback, _ in future._callbacks or ())
    return Awaits.EVENT if shielded else _KNOWN.get(names[-1], Awaits.OUTSIDE)


def _of_futures(futures: Any, siblings: Container[Any]) -> Awaits | None:
    for future in futures:
        if hasattr(future, "_children"):
            if found := _of_futures(future._children, siblings):
                return found
        elif future not in siblings and not future.done():
            return Awaits.OUTSIDE
    return None


def _frames(awaitable: Any) -> list[FrameType]:
    frames = []
    while awaitable is not None:
        if type(awaitable).__name__.startswith("async_generator_"):
            # Only the garbage collector can say which generator such an object drives.
            awaitable = next((each for each in gc.get_referents(awaitable) if hasattr(each, "ag_frame")), None)
        for frame, inner in (("cr_frame", "cr_await"), ("ag_frame", "ag_await"), ("gi_frame", "gi_yieldfrom")):
            if found := getattr(awaitable, frame, None):
                frames.append(found)
                awaitable = getattr(awaitable, inner)
                break
        else:
            break
    return frames
