"""One pass of an agent from its first line, until it returns or must park.

Every operation of the context goes through `outcome`: answer from the journal if it can, else wait for the
replay to end and do the work live.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from layby.checkpoints.codec import Codec
from layby.checkpoints.names import quoted
from layby.checkpoints.records import Checkpoint, Failure, Intent, Record, Renamed, Retried, StepKind
from layby.control.tenure import Fenced
from layby.errors import Damaged, LaybyError, StepFailed, Unavailable, Unstorable
from layby.workers import halts
from layby.workers.claim import Claim
from layby.workers.gate import Gate
from layby.workers.halts import Halt, Unwind
from layby.workers.host import Host
from layby.workers.identity import Call, Identities
from layby.workers.modes import Mode
from layby.workers.replay import Replay
from layby.workers.waiting_room import WaitingRoom

T = TypeVar("T")

MAX_STEPS = 200_000

# Seconds of quiet after which a standstill is believed: (when no branch can move, when one might yet).
_PATIENCE_TO_ADOPT = (0, 0.5)
_PATIENCE_TO_BLOCK = (0.2, 30)
_PATIENCE_TO_PARK = (0, 5)


class Execution:
    def __init__(self, host: Host, claim: Claim, mode: Mode) -> None:
        self.host = host
        self.claim = claim
        self.mode = mode
        self.run_id = claim.entry.id
        self.history = claim.history
        self.retry = claim.history.retry
        self.keyring = host.deployment.keyring
        self.now = host.deployment.now
        self.gate = Gate(host, claim)
        self.room = WaitingRoom(mode, self._at_standstill)
        self.progressed = False
        self.taken_mail: set[int] = set()
        self._identities = Identities(self.keyring.unpack(claim.start.salt))
        self._replay = Replay(claim.history)
        self._lock = threading.RLock()
        self._pid = os.getpid()
        claim.on_stored = self._on_stored

    @property
    def caught_up(self) -> bool:
        return self._replay.caught_up

    @property
    def in_child_process(self) -> bool:
        """The agent or a step has forked, and this is the child's copy of the run. It must record nothing."""
        return os.getpid() != self._pid

    def identify(self, kind: StepKind, name: str, arguments: str = "") -> Call:
        if self.in_child_process:
            raise LaybyError(f"A forked process cannot take the step {quoted(name)}. Fork inside a step instead.")
        with self._lock:
            return self._identities.next(kind, name, arguments)

    async def outcome(self, call: Call, codec: Codec, live: Callable[[], Awaitable[Any]]) -> Any:
        """The call's result. `live` stores a checkpoint for it, and returns the result as it would decode."""
        replay, result = self._replay, None
        await self.room.enter()
        try:
            with self._lock:
                recorded = replay.ask(call)
                if not recorded:
                    replay.unrecorded[call.id] = call
                elif replay.caught_up:
                    self.room.wake(*replay.unrecorded)
            if not recorded:
                await self.room.until(call.id, lambda: replay.caught_up or call.id in self.history.checkpoints)
                with self._lock:
                    replay.unrecorded.pop(call.id, None)
                    recorded = call.id in self.history.checkpoints
            if not recorded:
                if self.host.rehearsing:
                    raise self.stop(halts.HELD)
                if len(self.history.checkpoints) >= MAX_STEPS:
                    raise self.fail(f"The run has reached the limit of {MAX_STEPS:,} steps. Split it into child runs.")
                result = await live()
            await self.room.until(call.id, lambda: self._is_turn_of(call.id))
            return self._decoded(call, codec) if recorded or self.history.checkpoints[call.id].failure else result
        finally:
            with self._lock:
                replay.leave(call.id)
                self.room.wake(replay.head)

    async def work(self, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do what must not be cut short. The run parks only once all such work is over."""
        self.room.begin_work()

        async def to_the_end() -> T:
            try:
                return await make()
            except (Fenced, Unavailable, Damaged) as problem:
                raise self.stop(self.halt_for(problem)) from None
            finally:
                self.room.end_work()

        return await self.mode.shield(to_the_end())

    async def admit(self, step: str = "", name: str = "", timeout: float | None = None, once: bool = False) -> None:
        refusal = await self.mode.io(self.gate.admit, step, name, timeout, once)
        if refusal:
            raise self.stop(refusal)

    async def store(self, *records: Record) -> None:
        await self.mode.io(self.claim.append, *records)

    def commit(self, checkpoint: Checkpoint) -> None:
        self.claim.commit(checkpoint, lambda commit: self.gate.commit(checkpoint, commit))

    def checkpoint(self, call: Call, kind: StepKind, **fields: Any) -> Checkpoint:
        return Checkpoint(
            type="step", at=self.now(), step=call.id, name=call.name, position=call.position, kind=kind, **fields
        )

    def intent(self, call: Call, codec: Codec, **fields: Any) -> Intent:
        fields["result_schema"] = json.dumps(codec.json_schema())
        return Intent(type="intent", at=self.now(), step=call.id, name=call.name, position=call.position, **fields)

    def stop(self, halt: Halt) -> Unwind:
        """Latch a halt, and give the exception to raise."""
        self.room.close(halt)
        return Unwind()

    def fail(self, message: str, type_name: str = "LaybyError") -> Unwind:
        return self.stop(Halt("failed", failure=Failure.saying(type_name, message, self.keyring)))

    def halt_for(self, problem: Exception) -> Halt:
        if isinstance(problem, Damaged):
            return halts.blocked(self.run_id, str(problem))
        # An outage gets this far only when the worker is stopping.
        return halts.FENCED if isinstance(problem, Fenced) else halts.STOPPING

    def should_stop(self) -> bool:
        return self.gate.pause_awaited or self.host.stopping() or self.claim.cancelled or self.room.halt is not None

    def mismatch(self, instead: str) -> Halt | None:
        """The block for an agent that has left a recorded step out, if it has."""
        with self._lock:
            missed, heir = self._replay.missed, self._replay.heir()
        if missed is None:
            return None
        step = f"step {quoted(self.history.checkpoints[missed].name)} ({missed})"
        if heir:
            problem = f"The recorded {step} is now called with other arguments."
            way_out = "Restore the code and retry, or accept the stored results with:"
            return halts.blocked(self.run_id, problem, way_out, " --keep-checkpoints", missed)
        problem = f"The code no longer matches the journal: the recorded {step} is next, but the agent {instead}."
        return halts.blocked(self.run_id, problem, "Restore the code, then run:", step=missed)

    def _is_turn_of(self, step: str) -> bool:
        with self._lock:
            return self._replay.is_turn_of(step)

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
                self._replay.stored(record.step)
                self.progressed = True
                self.host.on_progress(self.run_id)
            elif isinstance(record, Renamed):
                self._replay.rename(record.step, record.to)
                self.room.wake(record.to, *(self._replay.unrecorded if self._replay.caught_up else ()))

    async def _at_standstill(self, certain: bool, quiet: float) -> None:
        """Every branch that we can see is waiting, and no work is under way."""
        if self._replay.caught_up:
            if quiet >= _PATIENCE_TO_PARK[not certain]:
                self.room.park_if_worthwhile(self.now() + self.host.linger, len(self.claim.mail))
            return
        with self._lock:
            heir = self._replay.heir() if self.retry and self.retry.keep_checkpoints else None
        if heir and quiet >= _PATIENCE_TO_ADOPT[not certain]:
            renamed = Renamed(type="renamed", at=self.now(), step=heir[0], to=heir[1].id)
            await self.work(lambda: self.store(renamed))
        elif not heir and quiet >= _PATIENCE_TO_BLOCK[not certain]:
            with self._lock:
                asked = [call.name for call in self._replay.unrecorded.values()]
            if halt := self.mismatch(f"asks for {quoted(asked[0])}" if asked else "asks for a later step first"):
                self.stop(halt)
