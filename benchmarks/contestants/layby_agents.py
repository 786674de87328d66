"""Layby's agents in the benchmark."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import signals

from benchmarks.suite.work import Job, fold, step
from layby import Context, Layby
from tests.support.ledger import Ledger

LANE = "main"

app = Layby()
ledger = Ledger()
options: dict[str, Any] = {"durability": chosen} if (chosen := os.environ.get("BENCHMARK_DURABILITY")) else {}


@app.agent(lane=LANE, **options)
def plain(ctx: Context, seed: str, steps: int, size: int, seconds: float) -> str:
    job, digest = Job(seed=seed, steps=steps, size=size, seconds=seconds), ""
    for number in range(steps):
        digest = fold(digest, ctx.step("step", step, job, number))
    return digest


@app.agent(lane=LANE, **options)
def logged(ctx: Context, job: Job, stops: list[int]) -> str:
    """Its steps write to the ledger, and those in `stops` stay in flight while they are `held`."""
    digest = ""
    for number in range(job["steps"]):
        digest = fold(digest, ctx.step("step", _logged_step, job, number, number in stops))
    return digest


@app.agent(lane=LANE, **options)
def waiter(ctx: Context, job: Job) -> str:
    returned = ctx.step("step", _logged_step, job, 0, False)
    ctx.wait_for("go")
    return fold("", returned)


@contextmanager
def held(number: int, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Keeps every step of that number in flight until the block ends.

    It uses a file lock, because a thousand steps that polled the ledger's barrier would fill the cores.
    """
    with (ledger.folder / f"{number}.lock").open("a") as file:
        fcntl.flock(file, mode)
        yield


def _logged_step(job: Job, number: int, stop: bool) -> str:
    with ledger.step(str(number)):
        if stop:
            with held(number, fcntl.LOCK_SH):
                pass
        return step(job, number)


@signals.worker_ready.connect
def _note_ready(**_: object) -> None:
    ledger.write("ready")
