"""What all the tracked steps share during one execution of a run, and the notes that are stored with those steps.

An execution is one call of the agent's function. A run has a new one after each pause or crash.
"""

from __future__ import annotations

import hashlib
import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from layby.checkpoints.format.records import Attempt, Checkpoint
from layby.errors import Damaged
from layby.integrations._apply_edits import EditApplier
from layby.integrations._edits import EditFinder
from layby.integrations._snapshots import Snapshots
from layby.workers.concurrency.event_loop import in_thread
from layby.workers.context import AsyncContext, Context
from layby.workers.engine import step_ids
from layby.workers.engine.execution import Execution
from layby.workers.identity.canonical import canonical

S = TypeVar("S")
"""`TrackedStep`, whose module imports this one."""

# Seconds that a replay waits for parallel branches to reach their steps. Only changed code takes that long.
_MAX_WAIT = 3


class ExecutionState(Generic[S]):
    def __init__(self, execution: Execution) -> None:
        modules = [getattr(agent.function, "__module__", "") for agent in execution.env.agents.values()]
        self.lock = threading.RLock()
        self.snapshots = Snapshots(module.partition(".")[0] for module in modules)
        self.finder = EditFinder(self.snapshots)
        self.applier = EditApplier(self.snapshots)
        self.to_replay: dict[S, None] = {}
        """The steps that have been called, and whose stored edits, if any, have not been applied yet."""
        self.called: set[str] = set()
        self.replaying: set[S] = set()
        """The steps that have been called, and are waiting for their recorded results."""
        self.live: set[S] = set()
        """The steps whose functions have begun, and whose results the agent has not received yet."""
        self.last_delivered = ""
        self.delivered = {""}
        """The ids of the steps whose results the agent has received."""
        self.number = 0
        """Numbers the edits, so that a replay applies them in their original order."""
        self.notes: dict[str, Any] = {}
        self.note_counts: Counter[str] = Counter()
        self.unsaved_notes: dict[str, Any] = {}
        self.edited_before: dict[str, list[str]] = {}
        """By step: the later steps in the journal that had made their edits when the agent was given its result."""
        self._max_wait: float = _MAX_WAIT
        checkpoints = dict(execution.history.checkpoints)
        order = ["", *checkpoints]
        places = {step: place for place, step in enumerate(order)}
        for step, checkpoint in checkpoints.items():
            stored = stored_edits(execution, checkpoint)
            self.notes |= stored.get("notes", {})
            if stored.get("after") in places and step not in execution.history.optional:
                for earlier in order[places[stored["after"]] + 1 : places[step]]:
                    self.edited_before.setdefault(earlier, []).append(step)

    async def wait(self, condition: Callable[[], bool]) -> None:
        # This waits on a thread, because the engine would record an `asyncio.sleep` as one of the agent's timers.
        if not condition():
            await in_thread(self.block, condition)

    def block(self, condition: Callable[[], bool]) -> None:
        """Wait until the condition holds. Once a wait has timed out, later ones in this execution return at once."""
        began = time.monotonic()
        while not condition():
            if time.monotonic() - began >= self._max_wait:
                self._max_wait = 0
                return
            time.sleep(0.001)


def state_of(execution: Execution) -> ExecutionState[Any]:
    """The state is an attribute of the execution. In a weak dictionary, its steps would keep the execution alive."""
    held = vars(execution)
    if "tracked_steps" not in held:
        held.setdefault("tracked_steps", ExecutionState(execution))
    shared: ExecutionState[Any] = held["tracked_steps"]
    return shared


def stored_edits(execution: Execution, record: Checkpoint | Attempt | None) -> dict[str, Any]:
    try:
        return dict(json.loads(execution.keyring.unpack(record.edits))) if record and record.edits else {}
    except Damaged as problem:
        raise execution.stop(execution.halt_for(problem)) from None


def outlives_run(ctx: Context | AsyncContext, value: Any) -> bool:
    return state_of(ctx._do.execution).snapshots.outlives_run(value)


def note_key(ctx: AsyncContext, *data: Any) -> str:
    """A key for the next note that is about this data."""
    digest = hashlib.sha256(canonical([step_ids.scope.get(), data]).encode()).hexdigest()[:16]
    counts = state_of(ctx._do.execution).note_counts
    counts[digest] += 1
    return f"{digest}.{counts[digest]}"


def recorded_note(ctx: AsyncContext, key: str) -> Any:
    """What `note` was given under this key in an earlier execution, or None."""
    return state_of(ctx._do.execution).notes.get(key)


def note(ctx: AsyncContext, key: str, value: Any) -> None:
    """Store JSON that a framework obtained outside any step. It goes into the next step's record, and adds no step."""
    state_of(ctx._do.execution).unsaved_notes[key] = value
