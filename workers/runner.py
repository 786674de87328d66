"""Runs one claimed run: read its journal, replay the agent and carry it on, then park or end it."""

from __future__ import annotations

import contextvars
import functools
import logging
import threading
from typing import Any

from layby.broker_config.coordinator.data import Entry
from layby.checkpoints.format.records import Failure, RunState
from layby.checkpoints.values.payloads import Payload
from layby.control.ownership.owned_run import Fenced
from layby.control.runs import actions
from layby.control.state import rebuild, transitions
from layby.errors import Damaged, StepFailed, Unavailable, Unstorable
from layby.workers import halts
from layby.workers.concurrency import user_code
from layby.workers.concurrency.event_loop import branches, run_on_loop
from layby.workers.concurrency.modes import Async, Sync
from layby.workers.context import AsyncContext, Context, running_context
from layby.workers.engine.buffered_run import BufferedClaim
from layby.workers.engine.environment import Host, running_entry
from layby.workers.engine.execution import Execution
from layby.workers.engine.run_span import RunSpan
from layby.workers.engine.standstill import Standstill
from layby.workers.engine.worker_run import Claim
from layby.workers.halts import Halt
from layby.workers.operations.leases import Leases
from layby.workers.operations.operations import Operations

log = logging.getLogger("layby")

_STATE_AFTER: dict[str, RunState] = {
    "held": "paused",
    "stopping": "queued",
    "waiting": "waiting",
    "blocked": "blocked",
    "failed": "failed",
    "cancelled": "cancelled",
}


class Runner:
    execution: Execution
    leases: Leases

    def __init__(self, host: Host, entry: Entry) -> None:
        self._host = host
        self._agent = host.agents[entry.agent]
        self.claim = (BufferedClaim if self._agent.buffered else Claim)(host, entry)
        self.started = False
        self.state: RunState | None = None
        """What the run was left as, if it was still ours."""
        self._result: Payload | None = None
        self.failed_steps: list[str] = []
        self._concluding = threading.Lock()
        self._concluded = False

    def run(self) -> None:
        # A context of its own, since the slot's thread goes on to serve other runs.
        contextvars.Context().run(self._run)

    def rehearse(self) -> Halt | None:
        """Replay the journal up to the first new step, and say how that went."""
        self.claim.load()
        self.claim.history.intents.clear()
        contextvars.Context().run(self._execute)
        self.execution.room.close()
        return self.execution.room.halt

    def conclude(self) -> None:
        """Let the steps in flight finish, then park or end the run."""
        execution, claim = self.execution, self.claim
        execution.room.close()
        execution.room.wait_for_work()
        with self._concluding:
            if self._concluded:
                return
            self._concluded = True
            halt = self._final_halt()
            state = _STATE_AFTER.get(halt.cause) if halt else "completed"
            released = self.leases.close(ending=state in ("completed", "failed", "cancelled"))
            if state is None:
                raise Fenced
            if state == "cancelled":
                actions.cancel_children(claim)
            claim.rest(state, *(halt.records if halt else ()), *released, **self._rest_fields(halt))
            self.state = state
            level = logging.WARNING if state in ("failed", "blocked") else logging.DEBUG
            log.log(level, "Run %s: %s. `layby show %s` has the details.", claim.entry.id, state, claim.entry.id)

    def _run(self) -> None:
        running_entry.set(self.claim.entry)
        try:
            with RunSpan(self.claim) as span:
                if self.claim.begin(span.open):
                    self._execute()
                    self.conclude()
        except Fenced:
            log.warning("Run %s has been taken over by another worker.", self.claim.entry.id)
        except Damaged as problem:
            log.error("Run %s is blocked. %s", self.claim.entry.id, problem)
            damage = problem
            self.claim.update(lambda entry: transitions.damaged(entry, damage))
        except Unavailable as outage:
            log.warning("Run %s is left for another worker to recover. %s", self.claim.entry.id, outage)

    def _execute(self) -> None:
        claim = self.claim
        mode = Async() if self._agent.is_async else Sync()
        self.execution = execution = Execution(self._host, claim, mode)
        execution.room.at_standstill = Standstill(execution)
        self.leases = Leases(execution)
        self.started = True
        if claim.cancelled and not claim.history.held_leases():
            return
        if claim.history.intents and not claim.cancelled:
            execution.stop(halts.in_doubt(execution.run_id, next(iter(claim.history.intents.values()))))
            return
        try:
            given = self._agent.decode_input(execution.keyring.unpack(claim.start.input))
        except Unstorable as problem:
            unfit = f"The run does not fit the agent's signature: {problem}."
            execution.stop(halts.blocked(execution.run_id, unfit, "Cancel the run, or mend the agent and run:"))
            return
        context = (AsyncContext if isinstance(mode, Async) else Context)(Operations(execution, self.leases))
        running_context.set(context)
        try:
            agent = functools.partial(self._agent.function, context, *given.args, **given.kwargs)
            if isinstance(mode, Async):
                branches.set(mode.branches)
                result = run_on_loop(user_code.awaited(agent()))
            else:
                result = user_code.call(agent)
        except BaseException as error:
            self._raised(error)
        else:
            self._returned(result)
        finally:
            branches.set(None)

    def _returned(self, result: Any) -> None:
        execution = self.execution
        if execution.room.halt:
            return
        if mismatch := execution.mismatch("returned without it"):
            execution.stop(mismatch)
            return
        try:
            self._result = execution.keyring.pack(self._agent.result_codec.encode(result)[0])
        except Unstorable as problem:
            execution.fail(f'The result of the agent "{self._agent.name}" cannot be kept: {problem}.', "Unstorable")

    def _raised(self, error: BaseException) -> None:
        execution = self.execution
        if execution.room.halt is None:
            self.failed_steps = [failure.step_id for failure in _step_failures(error, set())]
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            failed = Halt("failed", failure=Failure.of(error, execution.keyring))
            execution.stop(execution.mismatch(f"raised {type(error).__name__} before it") or failed)

    def _final_halt(self) -> Halt | None:
        claim, halt = self.claim, self.execution.room.halt
        if halt is None and self.execution.gate.just_admitted() and not claim.cancelled:
            return None
        if halt is None or halt.cause == "failed" or (claim.cancelled and halt.cause != "fenced"):
            # Before leases are released: they are the next owner's, if there is one. A late cancel is seen here too.
            try:
                while (verdict := claim.attempt(self.execution.gate.look)) == "rebuilding":
                    claim.attempt(lambda: rebuild.ready(claim.deployment))
            except Unavailable:
                return halts.STOPPING
            if verdict == "not_owner":
                return halts.FENCED
            if claim.cancelled:
                return halts.CANCELLED
        return halt

    def _rest_fields(self, halt: Halt | None) -> dict[str, Any]:
        if halt is None:
            return {"value": self._result}
        if halt.cause == "cancelled":
            return {"reason": actions.cancel_reason(self.claim)}
        if halt.failure:
            return {"reason": halt.failure.type_name, "failure": halt.failure, "failed_steps": self.failed_steps}
        earlier = self.claim.history.rest
        fields = {
            "reason": halt.reason,
            "runnable": halt.cause in ("held", "stopping"),
            "wake_at": halt.wake_at,
            "awaits": halt.awaits,
            "crashes": earlier.crashes if earlier and not self.execution.progressed else 0,
        }
        return fields if halt.mail is None else {**fields, "mail": halt.mail}


def _step_failures(error: BaseException | None, seen: set[int]) -> list[StepFailed]:
    """The steps whose failure led to this error."""
    if error is None or id(error) in seen:
        return []
    seen.add(id(error))
    inner = [error.__cause__, error.__context__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    found = [error] if isinstance(error, StepFailed) else []
    return found + [failure for each in inner for failure in _step_failures(each, seen)]
