"""`ctx.map`: one step for each item, a bounded number at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from layby.errors import StepFailed
from layby.workers.calls import StepCall
from layby.workers.execution import Execution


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
