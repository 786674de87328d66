"""Running a step: gate, call, checkpoint. A failed attempt is recorded too, and tried again after its backoff."""

from __future__ import annotations

import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from layby.checkpoints.format.records import Attempt, Checkpoint, Failure
from layby.checkpoints.names import quoted
from layby.checkpoints.values.codec import Codec, codec_for
from layby.control.telemetry import tracing
from layby.control.times import seconds
from layby.errors import BadInput, StepFailed, Unstorable
from layby.workers import halts
from layby.workers.concurrency.branches import Expecting
from layby.workers.definitions import annotations as declared
from layby.workers.definitions.step import Step, StepInfo, delay_after, running_step
from layby.workers.engine.execution import Execution
from layby.workers.halts import Unwind, is_unwind
from layby.workers.identity.arguments import read_arguments
from layby.workers.identity.call import Call
from layby.workers.identity.canonical import is_data
from layby.workers.operations.leases import Leases

log = logging.getLogger("layby")


class StepCall:
    """One call of `ctx.step`. It is identified when made, so in the order and the scope that it was written in."""

    def __init__(
        self,
        execution: Execution,
        leases: Leases,
        step: Step,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        in_map: bool = False,
        by_branch: bool = False,
    ) -> None:
        """With `by_branch`, calls that have equal keys are told apart by the branch that makes them."""
        if not callable(function):
            raise BadInput(
                f"Step {quoted(step.name)} needs a function, and got a {type(function).__name__}. "
                "Pass the function and its arguments apart: ctx.step(name, function, argument)."
            )
        self._execution = execution
        self._leases = leases
        self._step = step
        self.edits: bytes | None = None
        """An adapter sets this before the function ends. It is stored with the outcome of the attempt."""
        self._timeout = None if step.timeout is None else seconds(step.timeout, "A step's timeout")
        self._function = functools.partial(function, *args, **kwargs)
        self._returns = declared.call_result_type(function, kwargs) if step.returns is None else step.returns
        # partial() flattens a partial, so arguments that were bound earlier count too.
        given = [self._function.args, self._function.keywords] if step.key is None else keyed(step.key)
        by_order = in_map or step.key is not None
        # Parallel calls may differ only in what their functions are bound to, as `lambda: fetch(url)` does.
        parallel = execution.mode.agent_tasks.forked or execution.mode.branch() is None
        bound = self._function.func if parallel and not by_order else None
        by_order = by_order and not by_branch
        try:
            arguments = read_arguments(given, execution.run.start.format, by_order=by_order, function=bound)
        except BadInput as problem:
            raise BadInput(f"Step {quoted(step.name)}: {problem}") from None
        self.call: Call = execution.identify("call", step.name, arguments)

    async def result(self) -> Any:
        try:
            codec = codec_for(self._returns)
        except Unstorable as problem:
            raise self._unstorable(problem) from None
        return await self._execution.outcome(self.call, codec, lambda: self._run(codec))

    async def _run(self, codec: Codec) -> Any:
        execution, call = self._execution, self.call
        while True:
            earlier = execution.history.attempts.get(call.id)
            while earlier and (left := earlier.retry_at - execution.now()) > 0:
                expecting = Expecting(f"Backing off before step {quoted(call.name)} is tried again.", earlier.retry_at)
                await execution.branches.until(call.id, lambda: False, expecting, left)
            attempt = earlier.attempt + 1 if earlier else 1
            result = await execution.work(functools.partial(self._attempt, codec, attempt))
            if call.id in execution.history.checkpoints:
                return result

    async def _attempt(self, codec: Codec, attempt: int) -> Any:
        execution, call, step = self._execution, self.call, self._step
        await self._leases.verify_after_resume()
        await execution.admit(call.id, call.name, self._timeout, step.once)
        try:
            if step.once:
                asking = not await execution.mode.io(execution.run.may_call_once, call.id, call.name)
                await execution.store(intent := execution.intent(call, codec, asking=asking))
                if asking:
                    raise execution.stop(halts.in_doubt(execution.run_id, intent))
            elif call.details and execution.mode.concurrent and call.id not in execution.history.branches.called:
                # Stored first, so that after a crash the call has the same id, and so the same idempotency key.
                await execution.store()
            began = time.monotonic()
            with tracing.span(f"step {call.name}", run=execution.run_id, step=call.id, attempt=attempt) as span:
                value, error = await self._invoke(attempt)
                if error is not None:
                    span.fail(type(error).__name__)
            return await execution.mode.io(self._keep, codec, value, error, attempt, time.monotonic() - began)
        finally:
            execution.gate.finished(call.id)

    async def _invoke(self, attempt: int) -> tuple[Any, BaseException | None]:
        execution, call, row = self._execution, self.call, self._execution.run.row
        key = f"{row.incarnation}-{call.id}"
        token = running_step.set(StepInfo(row.id, row.lane, call.name, key, attempt, execution.should_stop))
        began = time.monotonic()
        try:
            value = await execution.mode.call(self._function, self._timeout)
        except BaseException as error:
            if is_unwind(error):
                raise Unwind from None
            # Python turns a StopIteration into this on its way through our coroutines.
            disguised = isinstance(error.__cause__, StopIteration) and error.args == ("coroutine raised StopIteration",)
            return None, error.__cause__ if disguised else error
        finally:
            running_step.reset(token)
        took = time.monotonic() - began
        # A `once` step that overran has had its effect, and calling it failed would invite a second.
        if self._timeout and took > self._timeout and not self._step.once:
            return None, TimeoutError(f"it took {took:.1f}s, and its timeout is {self._timeout:g}s")
        return value, None

    def _keep(self, codec: Codec, value: Any, error: BaseException | None, attempt: int, took: float) -> Any:
        meter, lane, began = self._execution.env.deployment.meter, self._execution.run.row.lane, time.monotonic()
        meter.step_took(lane, self.call.name, took)
        measured: dict[str, Any] = {"attempts": attempt, "seconds": round(took, 3)}
        if self.edits:
            measured["edits"] = self._execution.keyring.pack(self.edits)
        if error is None:
            value = self._keep_result(codec, value, measured)
        else:
            meter.observe("step_failure", lane)
            self._keep_failure(error, attempt, measured)
        meter.observe("checkpoint", lane, time.monotonic() - began)
        return value

    def _keep_result(self, codec: Codec, value: Any, measured: dict[str, Any]) -> Any:
        execution = self._execution
        try:
            text, decoded = codec.encode(value)
        except Unstorable as problem:
            raise self._unstorable(problem) from None
        self._checkpoint(execution.checkpoint(self.call, "call", value=execution.keyring.pack(text), **measured))
        return decoded

    def _keep_failure(self, error: BaseException, attempt: int, measured: dict[str, Any]) -> None:
        execution, call = self._execution, self.call
        failure, now = Failure.of(error, execution.keyring), execution.now()
        delay = delay_after(error, attempt, self._step.retry, now)
        # The type only: the message is users' data, which may be meant for the encrypted store alone.
        log.warning(
            "Step %s of run %s raised %s in attempt %d.",
            quoted(call.name),
            execution.run_id,
            failure.type_name,
            attempt,
        )
        if delay is None:
            self._checkpoint(execution.checkpoint(call, "call", failure=failure, **measured))
        else:
            fields: dict[str, Any] = {"step": call.id, "name": call.name, "attempt": attempt, "failure": failure}
            edits = measured.get("edits")
            execution.run.append(Attempt(type="attempt", at=now, retry_at=now + delay, edits=edits, **fields))

    def _checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._step.once:
            self._execution.run.append(checkpoint)
        else:
            self._execution.commit(checkpoint)

    def _unstorable(self, problem: Unstorable) -> Unwind:
        return self._execution.fail(
            f"The result of step {quoted(self.call.name)} cannot be kept: {problem}.", "Unstorable"
        )


def keyed(key: Any) -> list[Any]:
    if not is_data(key):
        raise BadInput(f"A key must be data, such as text or a number, not a {type(key).__name__}.")
    return ["key", key]


async def run_all(execution: Execution, calls: Sequence[StepCall], concurrency: int) -> list[Any]:
    """Results in the items' order. After a failure no further item starts, and the first failure is raised."""
    results: dict[str, Any] = {}
    failures: list[StepFailed] = []

    async def collect(each: StepCall) -> None:
        try:
            results[each.call.id] = await each.result()
        except StepFailed as failure:
            failures.append(failure)

    execution.identify_together([each.call for each in calls])
    # The recorded ones go first and in journal order, since each waits for those before it.
    by_id = {each.call.id: each for each in calls}
    for step in [
        step
        for step in list(execution.history.checkpoints)
        if step in by_id and not execution.replay.was_cancelled(step)
    ]:
        await collect(by_id.pop(step))

    pending = deque(by_id.values())

    async def take_items() -> None:
        while not failures:
            try:
                each = pending.popleft()
            except IndexError:
                return
            await collect(each)

    await execution.mode.parallel([take_items] * min(concurrency, len(pending)))
    if failures:
        order = list(execution.history.checkpoints)
        raise min(failures, key=lambda failure: order.index(failure.step_id))
    return [results[each.call.id] for each in calls]
