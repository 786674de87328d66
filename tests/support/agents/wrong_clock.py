"""Agents with a lease and a sleep, on a worker whose wall clock is off by TEST_CLOCK_OFFSET seconds."""

import os
import time
from unittest import mock

from layby import Context
from tests.support.agents.chains import chain
from tests.support.agents.leased import app, sandboxed  # noqa: F401

if offset := float(os.environ.get("TEST_CLOCK_OFFSET", 0)):
    real_time, real_time_ns = time.time, time.time_ns
    mock.patch.object(time, "time", lambda: real_time() + offset).start()
    mock.patch.object(time, "time_ns", lambda: real_time_ns() + int(offset * 1e9)).start()


@app.agent(lane="review")
def timed(ctx: Context) -> list[float]:
    began = ctx.now()
    ctx.sleep(3)
    chain(ctx, "review", 2, 0)
    return [began.timestamp(), ctx.now().timestamp()]
