"""One pass of an agent from its first line, until it returns or must park.

Every operation of the context goes through `outcome`: answer from the journal if it can, else wait for the
replay to end and do the work live.
"""

from __future__ import annotations

import asyncio
import json
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from layby.checkpoints.format.records import (
    CallCancelled,
    Called,
    Checkpoint,
    Failure,
    Intent,
    Record,
    Renamed,
    Retried,
    StepKind,
)
from layby.checkpoints.names import quoted
from layby.checkpoints.values.codec import Codec
from layby.control.log.control_log import CONTROL_LOG
from layby.control.ownership.owned_run import Fenced
from layby.control.state import rebuild, transitions
from layby.errors import Damaged, LaybyError, StepFailed, Unavailable, Unstorable
from layby.workers import halts
from layby.workers.concurrency.branches import Branches
from layby.workers.concurrency.modes import Mode
from layby.workers.concurrency.running_time import running_time
from layby.workers.engine.environment import Environment
from layby.workers.engine.gate import Gate
from layby.workers.engine.matching import GROUP_LENGTH, Matcher
from layby.workers.engine.replay import Replay
from layby.workers.engine.worker_run import WorkerRun
from layby.workers.halts import Halt, Unwind
from layby.workers.identity.arguments import Arguments
from layby.workers.identity.call import Call

T = TypeVar("T")

MAX_STEPS = 200_000


class Execution:
    def __init__(self, env: Environment, run: WorkerRun, mode: Mode) -> None:
        self.env = env
        self.run = run
        self.mode = mode
        self.run_id = run.row.id
        self.history = run.history
        self.retry = run.history.retry
        self.keyring = env.deployment.keyring
        self.now = env.deployment.now
        self.gate = Gate(env, run)
        self.branches = Branches(mode)
        self.progressed = False
        self.taken_messages: set[int] = set()
        self.replay = Replay(run.history)
        self._matcher = Matcher(self.keyring.unpack(run.start.salt), run.history, mode.agent_tasks.names)
        self._held_notes: list[Record] = []
        self._lock = threading.RLock()
        self._pid = os.getpid()
        run.on_stored = self._on_stored

    @property
    def caught_up(self) -> bool:
        return self.replay.caught_up

    @property
    def takes_notes(self) -> bool:
        """Workers that read only format 1 do not know the records of branches and timers."""
        return self.env.deployment.format >= 2 and not self.env.replay_only

    @property
    def in_child_process(self) -> bool:
        """The agent or a step has forked, and this is the child's copy of the run. It must record nothing."""
        return os.getpid() != self._pid

    def identify(self, kind: StepKind, name: str, arguments: str | Arguments = "") -> Call:
        if self.in_child_process:
            raise LaybyError(f"A forked process cannot take the step {quoted(name)}. Fork inside a step instead.")
        if isinstance(arguments, str):
            arguments = Arguments([arguments], by_order=self.run.start.format < 2)
        branch = self.mode.branch()
        with self._lock:
            call = self._matcher.identify(kind, name, arguments, branch)
            if branch:
                if not self.caught_up:
                    self.mode.agent_tasks.ended.add(str(branch.name))
                if self.mode.agent_tasks.forked:
                    call.lead = round(running_time() - branch.active_at)
                branch.called(call)
            self._block_if_in_doubt(call)
        return call

    def identify_together(self, calls: Sequence[Call]) -> None:
        """The items of a map are all known at once, so none has to wait for the others to be matched."""
        with self._lock:
            expected = False
            for call in calls:
                if call.undecided:
                    self._matcher.adopt(call, expected=expected)
                expected = call.noted
                if call.details:
                    self._note_call(call)

    async def outcome(self, call: Call, codec: Codec, live: Callable[[], Awaitable[Any]]) -> Any:
        """The call's result. `live` stores a checkpoint for it, and returns the result as it would decode."""
        agent_tasks, result, began, with_result = self.mode.agent_tasks, None, False, False
        await self.branches.enter()
        try:
            with agent_tasks.waiting_for(call):
                recorded = await self._look_up(call)
                began = True
                if self.replay.was_cancelled(call.id):
                    await self.branches.until(call.id, lambda: False)
                if not recorded:
                    if self.env.replay_only:
                        raise self.stop(halts.HELD)
                    if len(self.history.checkpoints) >= MAX_STEPS:
                        limit = f"The run has reached the limit of {MAX_STEPS:,} steps. Split it into child runs."
                        raise self.fail(limit)
                    self._note_call(call)
                    result = await live()
                await self.branches.until(call.id, lambda: self._is_turn_of(call.id))
                await self._settled()
            with_result = True
            if (branch := agent_tasks.current()) and (self.mode.concurrent or branch.timers):
                agent_tasks.unsettle()
            return self._decoded(call, codec) if recorded or self.history.checkpoints[call.id].failure else result
        except asyncio.CancelledError:
            if began or call.noted or call.id in self.history.waits:
                self._note_cancelled(call)
            raise
        finally:
            with self._lock:
                was_caught_up = self.caught_up
                self.replay.leave(call, with_result=with_result)
                self._move_on(was_caught_up)

    def note(self, *records: Record) -> None:
        """Store records with the next write. A replay that turns out not to fit the journal leaves none behind."""
        with self._lock:
            self._held_notes += records
            if self.caught_up:
                held, self._held_notes = self._held_notes, []
                self.run.defer(*(held if self.takes_notes else ()))

    def pass_timer(self) -> None:
        with self._lock:
            self.replay.pass_timer()
            self.branches.moved()
            self._move_on(was_caught_up=False)

    def hand_over_early(self) -> bool:
        """Let the first caller that is waiting for its turn have its result. False if there is none."""
        with self._lock:
            for call in [call for call in self.replay.unrecorded.values() if call.undecided]:
                self._matcher.adopt(call)
                self.branches.wake(call.position)
            step = self.replay.skip_to_asked()
            self.branches.wake(step)
        return step is not None

    def claimant(self, step: str) -> tuple[Call, str] | None:
        with self._lock:
            return self._matcher.claimant(step, self.replay.unrecorded.values())

    def give(self, step: str, call: Call) -> None:
        with self._lock:
            self._matcher.give(step, call)
            self.branches.wake(call.position)
            with suppress(Unwind):
                self._block_if_in_doubt(call)

    def replacement(self) -> tuple[str, Call] | None:
        with self._lock:
            return self.replay.replacement()

    async def work(self, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do what must not be cut short. The run parks only once all such work is over."""
        return await self.mode.shield(self._begin(make))

    def _begin(self, make: Callable[[], Coroutine[Any, Any, T]]) -> Coroutine[Any, Any, T]:
        self.branches.begin_work()

        async def to_the_end() -> T:
            try:
                return await make()
            except (Fenced, Unavailable, Damaged) as problem:
                raise self.stop(self.halt_for(problem)) from None
            finally:
                self.branches.end_work()

        return to_the_end()

    async def admit(self, step: str = "", name: str = "", timeout: float | None = None, once: bool = False) -> None:
        refusal = await self.mode.io(self.gate.admit, step, name, timeout, once)
        if refusal:
            raise self.stop(refusal)

    async def store(self, *records: Record) -> None:
        await self.mode.io(self.run.append, *records)

    def commit(self, checkpoint: Checkpoint) -> None:
        self.run.commit(checkpoint, lambda commit: self.gate.commit(checkpoint, commit))

    def checkpoint(self, call: Call, kind: StepKind, **fields: Any) -> Checkpoint:
        return Checkpoint(
            type="step", at=self.now(), step=call.id, name=call.name, position=call.position, kind=kind, **fields
        )

    def intent(self, call: Call, codec: Codec, **fields: Any) -> Intent:
        fields["result_schema"] = json.dumps(codec.json_schema())
        return Intent(type="intent", at=self.now(), step=call.id, name=call.name, position=call.position, **fields)

    def stop(self, halt: Halt) -> Unwind:
        """Latch a halt, and give the exception to raise."""
        self.branches.close(halt)
        return Unwind()

    def fail(self, message: str, type_name: str = "LaybyError") -> Unwind:
        return self.stop(Halt("failed", failure=Failure.saying(type_name, message, self.keyring)))

    def halt_for(self, problem: Exception) -> Halt:
        if isinstance(problem, Damaged):
            return halts.blocked(self.run_id, str(problem))
        # An outage gets this far only when the worker is stopping.
        return halts.FENCED if isinstance(problem, Fenced) else halts.STOPPING

    def should_stop(self) -> bool:
        return self.gate.pause_awaited or self.env.stopping() or self.run.cancelled or self.branches.halt is not None

    def mismatch(self, instead: str) -> Halt | None:
        """The block for an agent that has left a recorded step out, if it has."""
        with self._lock:
            missed, replacement = self.replay.missed, self.replay.replacement()
        if missed is None:
            return None
        step = f"step {quoted(self.history.checkpoints[missed].name)} ({missed})"
        if replacement:
            problem = f"The recorded {step} is now called with other arguments."
            way_out = "Restore the code and retry, or accept the stored results with:"
            return halts.blocked(self.run_id, problem, way_out, " --keep-checkpoints", missed)
        problem = f"The code no longer matches the journal: the recorded {step} is next, but the agent {instead}."
        return halts.blocked(self.run_id, problem, "Restore the code, then run:", step=missed)

    async def _look_up(self, call: Call) -> bool:
        """Whether the journal answers the call. If it does not, this returns once the replay is over."""
        replay = self.replay
        while True:
            with self._lock:
                if call.id in self.history.checkpoints:
                    call.undecided = False
                elif call.undecided and replay.caught_up:
                    self._matcher.decide(call)
                    self._block_if_in_doubt(call)
                if (known := replay.ask(call)) or replay.caught_up:
                    replay.unrecorded.pop(call.position, None)
                    return known
                replay.unrecorded[call.position] = call
                asked = call.id

            def ready(asked: str = asked) -> bool:
                return replay.caught_up or call.id != asked or call.id in self.history.checkpoints

            await self.branches.until(call.position, ready)
            await self._settled()

    async def _settled(self) -> None:
        if self.mode.agent_tasks.unsettled and self.mode.branch():
            await self.mode.agent_tasks.settled()

    def _block_if_in_doubt(self, call: Call) -> None:
        if problem := self._matcher.doubt(call):
            way_out = "Give each call a key, with Step(name, key=...), then run:"
            raise self.stop(halts.blocked(self.run_id, problem, way_out, " --keep-checkpoints"))

    def _note_call(self, call: Call) -> None:
        parallel = call.previous is None or self.mode.agent_tasks.forked
        if (call.details or parallel) and not (call.noted or call.undecided or call.id in self.history.branches.called):
            call.noted = True
            group = "" if call.by_order else call.group[:GROUP_LENGTH]
            told_apart_by = {"group": group, "branch": call.branch, "details": call.details}
            self.note(Called(type="called", at=self.now(), step=call.id, lead=call.lead, **told_apart_by))

    def _note_cancelled(self, call: Call) -> None:
        async def store_now() -> None:
            with suppress(Unwind):
                await work

        if self.branches.closed or not self.takes_notes or self.replay.was_cancelled(call.id):
            return
        self.note(CallCancelled(type="call_cancelled", at=self.now(), step=call.id, after=self.replay.last_result))
        if self.caught_up:
            # At once, so that a wait which is over is no longer shown, or answered.
            with suppress(Unwind):
                work = self._begin(self.store)
                self.mode.start(store_now())

    def _move_on(self, was_caught_up: bool) -> None:
        self.branches.wake(self.replay.head)
        if self.caught_up and not was_caught_up:
            self.branches.wake(*self.replay.unrecorded)
            self.note()

    def _is_turn_of(self, step: str) -> bool:
        with self._lock:
            return self.replay.is_turn_of(step)

    def _decoded(self, call: Call, codec: Codec) -> Any:
        checkpoint = self.history.checkpoints[call.id]
        try:
            if failure := checkpoint.failure:
                raise StepFailed(call.name, failure.type_name, failure.message(self.keyring), call.id)
            return codec.decode(self.keyring.unpack(checkpoint.value) if checkpoint.value else b"null")
        except Damaged as problem:
            raise self.stop(self.halt_for(problem)) from None
        except Unstorable as problem:
            if self._is_unused_resolution(call.id):
                cause = self.keyring.pack(
                    json.dumps(f"The result from {checkpoint.by} was refused: {problem}.").encode()
                )
                undo = Retried(type="retried", at=self.now(), mail=0, forget=[call.id])
                intent = self.intent(call, codec, refused=cause)
                raise self.stop(halts.in_doubt(self.run_id, intent, undo, intent)) from None
            unfit = f"The recorded step {quoted(call.name)} ({call.id}) no longer fits its type: {problem}."
            raise self.stop(halts.blocked(self.run_id, unfit, "Restore the type, then run:", step=call.id)) from None

    def _is_unused_resolution(self, step: str) -> bool:
        """Whether an operator gave this result, and the agent has not gone on from it."""
        for checkpoint in reversed(list(self.history.checkpoints.values())):
            if checkpoint.kind != "call" or not checkpoint.mail:
                break
            if checkpoint.step == step:
                return True
        return False

    def _on_stored(self, record: Record) -> None:
        with self._lock:
            if isinstance(record, Checkpoint):
                self.replay.stored(record.step)
                self.progressed = True
                self.env.on_progress(self.run_id)
                self.taken_messages.discard(record.mail)
            elif isinstance(record, Renamed):
                self.replay.rename(record.step, record.to)
                self._matcher.withdraw(record.step)
                self.branches.wake(*self.replay.unrecorded)
            step = record.step if isinstance(record, Checkpoint | CallCancelled) else ""
            if step in self.history.branches.cancelled and step in self.history.wait_names:
                # It may have given a signal back.
                self.branches.wake_all()


def paused_seconds(execution: Execution) -> float:
    deployment = execution.env.deployment
    snapshot = execution.run.attempt(lambda: rebuild.ready(deployment))
    with_lane = CONTROL_LOG.cached(snapshot).state.paused_seconds(execution.run.row.lane, execution.now())
    return transitions.paused_seconds(execution.run.messages, execution.now(), with_lane)
