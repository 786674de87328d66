"""Steps that edit objects in place, such as a tool that adds to its `deps` or to the run's usage.

A step works on the real objects. What it changed is stored with its outcome, and a replay makes the change again.
Parallel steps see each other's edits, so each edit notes the last result that the agent had been given. A replay makes
it before the agent is given the next one.
"""

from __future__ import annotations

import asyncio
import dataclasses
import hashlib
import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from layby.checkpoints.format.records import Attempt, Checkpoint
from layby.checkpoints.names import quoted
from layby.errors import Damaged, StepFailed, Unstorable
from layby.integrations._edits import Edits
from layby.integrations._snapshots import Snapshot, Snapshots
from layby.workers import halts
from layby.workers.concurrency.event_loop import drive, in_thread
from layby.workers.context import AsyncContext, Context
from layby.workers.definitions.step import Step
from layby.workers.engine import step_ids
from layby.workers.engine.execution import Execution
from layby.workers.identity.canonical import canonical

log = logging.getLogger("layby")

# Enough turns of the loop for a framework to count a result that it has just been given.
_TURNS_TO_SETTLE = 16
# Seconds that a replay gives parallel branches to reach their steps. Only changed code takes that long.
_PATIENCE = 3


class WatchedStep:
    """A step, and the objects that it may edit, by name.

    Parallel runs of a framework's agent may make equal calls. `follows` is the id of a step of the same agent run,
    which tells them apart. Without it, the branch that makes the call does.
    """

    def __init__(self, ctx: Context | AsyncContext, step: Step, objects: Mapping[str, Any], follows: str = "") -> None:
        self._by_branch = not follows
        if follows and ctx._do.execution.run.start.format >= 2:
            step = dataclasses.replace(step, key=[step.key, follows])
        self._ctx = ctx
        self._step = step
        self._execution = ctx._do.execution
        self._pass = _pass_of(self._execution)
        self._objects = {name: each for name, each in objects.items() if each is not None}
        self._earlier: dict[str, list[Snapshot]] = {name: [] for name in self._objects}

    @property
    def id(self) -> str:
        return self._call.call.id

    @property
    def finished_at(self) -> float:
        return self._execution.history.checkpoints[self.id].at

    def run(self, function: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            self._pass.block(lambda: not self._pass.replaying)
            self._begin_attempt()
            try:
                return function()
            finally:
                self._end_attempt()

        with self._asking(attempt):
            self._pass.block(self._parallel_steps_are_known)
            return drive(self._call.result())

    async def arun(self, function: Callable[[], Awaitable[Any]]) -> Any:
        async def attempt() -> Any:
            await self._pass.wait(lambda: not self._pass.replaying)
            self._begin_attempt()
            try:
                return await function()
            finally:
                await self._let_agent_settle()
                self._end_attempt()

        with self._asking(attempt):
            await self._pass.wait(self._parallel_steps_are_known)
            return await self._call.result()

    def _parallel_steps_are_known(self) -> bool:
        """True once the steps whose edits come before this one's result have been asked for, with their objects."""
        return self._pass.asked.issuperset(self._pass.edited_before.get(self.id, ()))

    @contextmanager
    def _asking(self, attempt: Callable[[], Any]) -> Iterator[None]:
        shared = self._pass
        self._call = self._ctx._do.step_call(self._step, attempt, by_branch=self._by_branch)
        with shared.lock:
            shared.to_replay[self] = None
            shared.asked.add(self.id)
            if self.id in self._execution.history.checkpoints:
                shared.replaying.add(self)
            # Taken before the edits of a failed attempt are made again, since only the last attempt's are kept.
            if self.id in self._execution.history.attempts:
                self._remember()
        try:
            yield
        except StepFailed:
            self._hand_over()
            raise
        else:
            self._hand_over()
        finally:
            shared.replaying.discard(self)

    def _begin_attempt(self) -> None:
        with self._pass.lock:
            self._replay_edits(lambda step, after: True)
            self._pass.to_replay.pop(self, None)
            self._pass.live.add(self)
            self._notes = dict(self._pass.unsaved_notes)
            self._remember()

    def _remember(self) -> None:
        for name, snapshot in self._snapshots().items():
            # What a parallel step has edited so far is not stored yet, and this step's edits may build on it.
            unstored = {id(each._earlier[name][-1]): each._earlier[name][-1] for each in self._live_on(name)}
            self._earlier[name] += [snapshot, *unstored.values()]

    def _live_on(self, name: str) -> list[WatchedStep]:
        return [
            each for each in self._pass.live if each._objects.get(name) is self._objects[name] and each._earlier[name]
        ]

    def _snapshots(self) -> dict[str, Snapshot]:
        taken = {}
        for name, each in self._objects.items():
            try:
                taken[name] = self._pass.snapshots.take(each)
            except RecursionError:
                self._warn(name, "value that is nested too deeply")
        return taken

    async def _let_agent_settle(self) -> None:
        """The agent's own edits are made again on a replay, so they must be complete before this step's are read."""
        last, turns = self._pass.last_given, 0
        while self._objects and turns < _TURNS_TO_SETTLE:
            await asyncio.sleep(0)
            last, turns = self._pass.last_given, turns + 1 if last == self._pass.last_given else 0

    def _end_attempt(self) -> None:
        shared, edits = self._pass, {}
        with shared.lock:
            for name, now in self._snapshots().items():
                if edit := self._edit(name, now):
                    edits[name] = edit
                    # A parallel step that undoes this edit must store that, though it ends as it began.
                    for each in self._live_on(name):
                        each._earlier[name].append(now)
            shared.number += 1
            record = {"number": shared.number, "after": shared.last_given, "edits": edits} if edits else {}
        record |= {"notes": self._notes} if self._notes else {}
        self._call.edits = json.dumps(record).encode() if record else None

    def _edit(self, name: str, now: Snapshot) -> dict[str, Any]:
        lost: list[str] = []
        try:
            edit = self._pass.edits.between(self._earlier[name], now, lost) if now.parts is not None else {}
        except (Unstorable, RecursionError) as problem:
            edit, lost = {}, [str(problem) if isinstance(problem, Unstorable) else "value that is nested too deeply"]
        for what in dict.fromkeys(lost):
            self._warn(name, what)
        return edit

    def _warn(self, name: str, what: str) -> None:
        message = "Step %s of run %s left a %s in its %s. That cannot be stored, so a replay does not put it there."
        log.warning(message, quoted(self._step.name), self._execution.run_id, what, name)

    def _hand_over(self) -> None:
        shared = self._pass
        with shared.lock:
            self._replay_edits(lambda step, after: step is self or after in shared.given)
            shared.to_replay.pop(self, None)
            if self in shared.live:
                shared.live.remove(self)
                shared.unsaved_notes = {k: note for k, note in shared.unsaved_notes.items() if k not in self._notes}
            shared.last_given = self.id
            shared.given.add(shared.last_given)

    def _replay_edits(self, is_due: Callable[[WatchedStep, str], bool]) -> None:
        shared, history, due = self._pass, self._execution.history, []
        for step in shared.to_replay:
            stored = _stored(self._execution, history.checkpoints.get(step.id) or history.attempts.get(step.id))
            if "edits" in stored and is_due(step, stored["after"]):
                due.append((step, stored))
        for step, stored in sorted(due, key=lambda each: each[1]["number"]):
            del shared.to_replay[step]
            shared.number = max(shared.number, stored["number"])
            for name in stored["edits"].keys() & step._objects.keys():
                step._apply(name, stored["edits"][name])

    def _apply(self, name: str, edit: dict[str, Any]) -> None:
        try:
            self._pass.edits.apply(self._objects[name], edit)
        except (Unstorable, AttributeError, TypeError, ValueError) as problem:
            # Only our own message is quoted, since another may hold users' data.
            why = problem if isinstance(problem, Unstorable) else "the object is now of another kind"
            unfit = f"What step {quoted(self._step.name)} changed in its {name} cannot be changed again: {why}."
            way_out = "Restore the type and import it at the top of a module, then run:"
            raise self._execution.stop(halts.blocked(self._execution.run_id, unfit, way_out)) from None


def outlives_run(ctx: Context | AsyncContext, value: Any) -> bool:
    return _pass_of(ctx._do.execution).snapshots.outlives_run(value)


def note_key(ctx: AsyncContext, *data: Any) -> str:
    """A key for the next note that is about this data."""
    digest = hashlib.sha256(canonical([step_ids.scope.get(), data]).encode()).hexdigest()[:16]
    counts = _pass_of(ctx._do.execution).note_counts
    counts[digest] += 1
    return f"{digest}.{counts[digest]}"


def recorded_note(ctx: AsyncContext, key: str) -> Any:
    """What `note` was given under this key in an earlier pass, or None."""
    return _pass_of(ctx._do.execution).notes.get(key)


def note(ctx: AsyncContext, key: str, value: Any) -> None:
    """Keep JSON that a framework got outside any step. It is stored with the next step, so it adds none."""
    _pass_of(ctx._do.execution).unsaved_notes[key] = value


class _Pass:
    """What the watched steps of one pass of a run share."""

    def __init__(self, execution: Execution) -> None:
        modules = [getattr(agent.function, "__module__", "") for agent in execution.env.agents.values()]
        self.lock = threading.RLock()
        self.snapshots = Snapshots(module.partition(".")[0] for module in modules)
        self.edits = Edits(self.snapshots)
        self.to_replay: dict[WatchedStep, None] = {}
        self.asked: set[str] = set()
        self.replaying: set[WatchedStep] = set()
        self.live: set[WatchedStep] = set()
        self.last_given = ""
        self.given = {""}
        self.number = 0
        self.notes: dict[str, Any] = {}
        self.note_counts: Counter[str] = Counter()
        self.unsaved_notes: dict[str, Any] = {}
        self.edited_before: dict[str, list[str]] = {}
        """By step: the later steps in the journal that had made their edits when the agent was given its result."""
        self._patience: float = _PATIENCE
        checkpoints = dict(execution.history.checkpoints)
        order = ["", *checkpoints]
        places = {step: place for place, step in enumerate(order)}
        for step, checkpoint in checkpoints.items():
            stored = _stored(execution, checkpoint)
            self.notes |= stored.get("notes", {})
            if stored.get("after") in places and step not in execution.history.optional:
                for earlier in order[places[stored["after"]] + 1 : places[step]]:
                    self.edited_before.setdefault(earlier, []).append(step)

    async def wait(self, condition: Callable[[], bool]) -> None:
        # On a thread, because the journal notes the agent's own timers and this must not count as one.
        if not condition():
            await in_thread(self.block, condition)

    def block(self, condition: Callable[[], bool]) -> None:
        """Wait until the condition holds. After one wait in vain, the pass waits no more."""
        began = time.monotonic()
        while not condition():
            if time.monotonic() - began >= self._patience:
                self._patience = 0
                return
            time.sleep(0.001)


def _pass_of(execution: Execution) -> _Pass:
    """It is kept on the execution, to which its steps refer, so that both are freed together."""
    held = vars(execution)
    if "watched_steps" not in held:
        held.setdefault("watched_steps", _Pass(execution))
    shared: _Pass = held["watched_steps"]
    return shared


def _stored(execution: Execution, record: Checkpoint | Attempt | None) -> dict[str, Any]:
    try:
        return dict(json.loads(execution.keyring.unpack(record.edits))) if record and record.edits else {}
    except Damaged as problem:
        raise execution.stop(execution.halt_for(problem)) from None
