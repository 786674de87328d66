"""Sleeps, signals and recorded values. A wait holds no slot: once every branch is waiting, the run parks."""

from __future__ import annotations

import functools
import json
import logging
import threading
from collections.abc import Callable
from typing import Any

from layby.checkpoints.codec import Codec, codec_for
from layby.checkpoints.names import quoted
from layby.checkpoints.records import Failure, StepKind, WaitOpened
from layby.control import entries, rebuild, run_pauses
from layby.control.control_log import CONTROL_LOG
from layby.control.durations import as_time
from layby.errors import Damaged, StepFailed, Unstorable, WaitTimeout
from layby.workers.execution import Execution
from layby.workers.identity import Call
from layby.workers.waiting_room import Expecting

log = logging.getLogger("layby")

_taking_mail = threading.Lock()


async def recorded_value(execution: Execution, call: Call, kind: type, make: Callable[[], Any]) -> Any:
    codec = codec_for(kind)

    async def keep() -> Any:
        await execution.admit()
        text, value = codec.encode(make())
        await execution.mode.io(
            execution.commit, execution.checkpoint(call, "value", value=execution.keyring.pack(text))
        )
        return value

    return await execution.outcome(call, codec, lambda: execution.work(keep))


async def sleep(execution: Execution, call: Call, length: float) -> None:
    async def wake_up(opened: WaitOpened) -> None:
        await execution.admit()
        await execution.store(execution.checkpoint(call, "sleep", seconds=round(execution.now() - opened.at, 3)))

    async def live() -> None:
        opened = await open_wait(execution, call, "sleep", length)
        assert opened.until is not None
        expecting = Expecting(f"Sleeping until {as_time(opened.until):%Y-%m-%dT%H:%M:%SZ}.", opened.until)
        while (left := opened.until - execution.now()) > 0:
            await execution.room.until(call.id, lambda: False, expecting, left)
        await execution.work(lambda: wake_up(opened))

    await execution.outcome(call, codec_for(None), live)


async def open_wait(
    execution: Execution, call: Call, kind: StepKind, length: float | None, **fields: Any
) -> WaitOpened:
    """The wait's record. Its time was fixed when it first opened, so a replay does not start it again."""

    async def record() -> None:
        await execution.admit()
        if call.id not in execution.history.waits:
            paused = await execution.mode.io(_paused_seconds, execution) if kind == "signal" and length else 0
            now = execution.now()
            until = None if length is None else now + length
            wait: dict[str, Any] = {
                "step": call.id,
                "name": call.name,
                "kind": kind,
                "until": until,
                "paused_before": paused,
            }
            await execution.store(WaitOpened(type="wait", at=now, **wait, **fields))

    await execution.work(record)
    return execution.history.waits[call.id]


class SignalWait:
    def __init__(self, execution: Execution, call: Call, codec: Codec, show: Any, timeout: float | None) -> None:
        self._execution = execution
        self._call = call
        self._codec = codec
        self._show = show
        self._timeout = timeout
        self._unfit: set[int] = set()
        self._deadline = 0.0

    async def answer(self) -> Any:
        try:
            return await self._execution.outcome(self._call, self._codec, self._live)
        except StepFailed as failure:
            timed_out = WaitTimeout(failure.message)
            # The cause tells `layby retry` which wait to open again.
            raise timed_out from failure

    async def _live(self) -> Any:
        execution, call = self._execution, self._call
        shown = None if self._show is None else execution.keyring.pack(codec_for(Any).encode(self._show)[0])
        schema = json.dumps(self._codec.json_schema())
        opened = await open_wait(execution, call, "signal", self._timeout, show=shown, answer_schema=schema)
        awaits = [entries.awaited("signal", name) for name in (call.name, call.id)]
        while True:
            answer = await execution.work(functools.partial(self._try_to_end, opened))
            if call.id in execution.history.checkpoints:
                return answer
            reason = f"Waiting for the signal {quoted(call.name)}."
            if self._unfit:
                reason += f" One that came before was passed over: it is not a {self._codec.type_name}."
            left = self._deadline - execution.now() if self._deadline else None
            await execution.room.until(call.id, self._has_mail, Expecting(reason, self._deadline, awaits), left)

    async def _try_to_end(self, opened: WaitOpened) -> Any:
        execution, call = self._execution, self._call
        await execution.admit()
        if opened.until is not None:
            # Paused time counts against no timeout.
            self._deadline = opened.until + await execution.mode.io(_paused_seconds, execution) - opened.paused_before
        overdue = 0 < self._deadline <= execution.now()
        if overdue:
            # A stored signal beats the timeout, even one whose sender died before telling the coordinator.
            await execution.mode.io(execution.claim.look_for_mail)
        waited = round(execution.now() - opened.at, 3)
        if taken := self._take():
            number, answer = taken
            mail = execution.claim.mail[number - 1]
            fields = {"value": mail.value, "mail": number, "by": mail.by, "seconds": waited}
            await execution.store(execution.checkpoint(call, "signal", **fields))
            return answer
        if overdue:
            assert opened.until is not None
            message = f"No signal {quoted(call.name)} came within {opened.until - opened.at:.6g}s."
            failure = Failure.saying(WaitTimeout.__name__, message, execution.keyring)
            await execution.store(execution.checkpoint(call, "signal", failure=failure, seconds=waited))
        return None

    def _candidates(self) -> list[int]:
        execution, call = self._execution, self._call
        used = (execution.history.consumed, execution.taken_mail, self._unfit)
        return [
            number
            for number, mail in enumerate(list(execution.claim.mail), 1)
            if mail.type == "signal" and mail.name in (call.id, call.name) and not any(number in each for each in used)
        ]

    def _has_mail(self) -> bool:
        return bool(self._candidates())

    def _take(self) -> tuple[int, Any] | None:
        execution = self._execution
        with _taking_mail:
            for number in self._candidates():
                value = execution.claim.mail[number - 1].value
                if value is None:
                    raise Damaged(f"Entry {number} of the run's inbox is a signal without a value.")
                try:
                    answer = self._codec.decode(execution.keyring.unpack(value))
                except Unstorable as problem:
                    log.warning(
                        "Run %s passed over a signal %s: %s.", execution.run_id, quoted(self._call.name), problem
                    )
                    self._unfit.add(number)
                else:
                    execution.taken_mail.add(number)
                    return number, answer
        return None


def _paused_seconds(execution: Execution) -> float:
    deployment = execution.host.deployment
    pulse = execution.claim.attempt(lambda: rebuild.ready(deployment))
    with_lane = CONTROL_LOG.cached(pulse).state.paused_seconds(execution.claim.entry.lane, execution.now())
    return run_pauses.paused_seconds(execution.claim.mail, execution.now(), with_lane)
