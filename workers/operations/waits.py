"""Sleeps, recorded values, and what all waits share. A wait holds no slot: when every branch waits, the run parks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from layby.checkpoints.format.records import StepKind, WaitOpened
from layby.checkpoints.values.codec import codec_for
from layby.control.times import as_time
from layby.workers.concurrency.branches import Expecting
from layby.workers.engine.execution import Execution, paused_seconds
from layby.workers.identity.call import Call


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
            await execution.branches.until(call.id, lambda: False, expecting, left)
        await execution.work(lambda: wake_up(opened))

    await execution.outcome(call, codec_for(None), live)


async def open_wait(
    execution: Execution, call: Call, kind: StepKind, length: float | None, **fields: Any
) -> WaitOpened:
    """The wait's record. Its time was fixed when it first opened, so a replay does not start it again."""

    async def record() -> None:
        await execution.admit()
        if call.id not in execution.history.waits:
            paused = (
                await execution.mode.io(paused_seconds, execution) if kind == "signal" and length is not None else 0
            )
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
