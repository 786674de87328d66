"""The tasks of an async agent, named so that a replay knows them again."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import itertools
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from layby.workers.concurrency.running_time import running_time
from layby.workers.identity.call import Call, Previous

# Turns of the loop in which a result travels up through gather, wait or a task group: (always, while the loop is busy).
_FEWEST_TURNS, _MOST_TURNS = 8, 40


def function_of(task: asyncio.Task[Any]) -> str:
    return str(getattr(task.get_coro(), "__name__", ""))


class Branch:
    tick = staticmethod(itertools.count().__next__)
    """Orders the births of branches and their calls."""

    def __init__(self, parent: Branch | None = None, name: Previous | None = None) -> None:
        self.parent = parent
        self.name = name or Previous(None)
        self.born = self.tick()
        self.active_at = running_time()
        """When it began, or last got a result."""
        self.made: Counter[str] = Counter()
        """How many tasks, sleeps and timeouts it has made since its last call."""
        self.timers: list[Timer] = []
        self.awaited: dict[Call, None] = {}
        """The calls that it, or a task that descends from it, is waiting for."""

    def child(self, function: str) -> Branch:
        """Tasks of each function are numbered apart, so that a new kind of task changes no other's name."""
        kind = f"{zlib.crc32(function.encode()) & 0xFFFF:x}"
        self.made[kind] += 1
        return Branch(self, Previous(self.name.call, f"{self.name.tasks}.{kind}-{self.made[kind]}"))

    def called(self, call: Call) -> None:
        self.name = Previous(call)
        self.made.clear()

    def lineage(self) -> Iterator[Branch]:
        """Itself, its parent, and so on."""
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    @staticmethod
    def are_parallel(earlier: Branch | None, moment: int, later: Branch | None) -> bool:
        """Whether `later` was already running beside `earlier` at that moment. None stands for any other thread."""
        if earlier is None or later is None:
            return earlier is later
        above = set(earlier.lineage())
        return any(each.born < moment for each in later.lineage() if each not in above)


class Timer:
    handle: asyncio.TimerHandle
    """Whoever set the timer cancels this."""

    def __init__(self, branch: Branch, due: float, callback: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.branch = branch
        self.due = due
        """On the loop's clock."""
        self.length = due - asyncio.get_running_loop().time()
        self.is_sleep = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
        task = asyncio.current_task()
        self.is_whole_task = task is not None and getattr(task.get_coro(), "cr_code", None) is asyncio.sleep.__code__
        """The task does nothing but sleep, as one does that is raced against a call."""
        kind = "sleep" if self.is_sleep else "timeout"
        branch.made[kind] += 1
        self.number = branch.made[kind]
        self.held_back = False
        self.fired = False
        self._created = branch.name, f":{kind} {self.number}"
        # The callback of anyio looks at the clock, so its scope is given a deadline that has passed.
        scope: Any = getattr(callback, "__self__", None)
        anyio = getattr(callback, "__qualname__", "") == "CancelScope._timeout"
        expire = functools.partial(setattr, scope, "deadline", -math.inf)
        self._callback: Callable[[], Any] = expire if anyio else functools.partial(callback, *args)
        self._context = contextvars.copy_context()

    @property
    def id(self) -> str:
        """The same on every pass."""
        return f"{self._created[0]}{self._created[1]}"

    @property
    def pending(self) -> bool:
        return not self.fired and not self.handle.cancelled()

    def fire(self) -> None:
        self.fired = True
        self.handle.cancel()
        asyncio.get_running_loop().call_soon(self._callback, context=self._context)


class AgentTasks:
    def __init__(self) -> None:
        self.tasks: dict[asyncio.Task[Any], Branch] = {}
        self.jobs: set[asyncio.Future[Any]] = set()
        """What the tasks have handed to threads."""
        self.awaiting: dict[Call, Branch] = {}
        self.ended: set[str] = set()
        """Names that no branch will have again."""
        self.forked = False
        """The agent has started a task."""
        self.on_timer: Callable[..., asyncio.TimerHandle] | None = None
        self._root: Branch | None = None
        self._ours = False
        self._turns = 0
        self._settled: asyncio.Event | None = None

    def current(self) -> Branch | None:
        try:
            task = asyncio.current_task()
        except RuntimeError:
            return None
        return self.tasks.get(task) if task else None

    def names(self) -> set[str]:
        return {str(branch.name) for branch in list(self.tasks.values())}

    def add_task(self, task: asyncio.Task[Any]) -> None:
        if self._root is None:
            self._root = self.tasks[task] = Branch()
        elif self._ours:
            self.tasks[task] = Branch(self.current(), Previous(None, ".map"))
        else:
            self.tasks[task] = (self.current() or self._root).child(function_of(task))
            self.forked = True
        task.add_done_callback(lambda _: self.ended.add(str(self.tasks.pop(task).name)))

    def add_job(self, job: asyncio.Future[Any]) -> None:
        self.jobs.add(job)
        job.add_done_callback(self.jobs.discard)

    @contextmanager
    def our_own_tasks(self) -> Iterator[None]:
        """A replay needs fewer of them, so they must not change the numbers of the agent's."""
        self._ours = True
        try:
            yield
        finally:
            self._ours = False

    @contextmanager
    def waiting_for(self, call: Call) -> Iterator[None]:
        lineage = list(branch.lineage()) if (branch := self.current()) else []
        if branch:
            self.awaiting[call] = branch
        for each in lineage:
            each.awaited[call] = None
        try:
            yield
        finally:
            self.awaiting.pop(call, None)
            for each in lineage:
                del each.awaited[call]
                each.active_at = running_time() if each is branch or not each.awaited else each.active_at

    @property
    def unsettled(self) -> bool:
        return self._settled is not None

    def stir(self) -> None:
        """A result or a timer has reached the agent. The next must wait until the agent has acted on this one."""
        self._turns = 0
        if self._settled is None:
            self._settled = asyncio.Event()
            self._count_turn()

    async def settled(self) -> None:
        while self._settled:
            await self._settled.wait()

    def _count_turn(self) -> None:
        loop = asyncio.get_running_loop()
        self._turns += 1
        if self._turns <= _FEWEST_TURNS or (self._turns <= _MOST_TURNS and getattr(loop, "_ready", None)):
            loop.call_soon(self._count_turn)
        elif self._settled:
            self._settled.set()
            self._settled = None
