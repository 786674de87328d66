"""Layby's agents in the benchmark."""

import os
from typing import Any

from benchmarks.suite.work import Job, fold, step
from layby import Context, Layby

LANE = "main"

app = Layby()
options: dict[str, Any] = {"durability": chosen} if (chosen := os.environ.get("BENCHMARK_DURABILITY")) else {}


@app.agent(lane=LANE, **options)
def plain(ctx: Context, seed: str, steps: int, size: int, seconds: float) -> str:
    job, digest = Job(seed=seed, steps=steps, size=size, seconds=seconds), ""
    for number in range(steps):
        digest = fold(digest, ctx.step("step", step, job, number))
    return digest
