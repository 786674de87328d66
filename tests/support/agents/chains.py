"""Two agents, on two lanes, that each take steps in sequence. Each step waits at the barrier named by its label."""

import os
import time

from layby import Context, Layby
from tests.support.ledger import Ledger

DURABILITY = os.environ.get("TEST_DURABILITY", "step")

app = Layby()
celery = app.celery


def work(label: str, carried: int, seconds: float = 0) -> int:
    ledger = Ledger()
    with ledger.step(label):
        ledger.barrier(label)
        time.sleep(seconds)
    return carried + 1


def chain(ctx, prefix, steps, seconds):
    total = 0
    for number in range(steps):
        total = ctx.step(f"{prefix}{number}", work, f"{prefix}{number}", total, seconds)
    return total


@app.agent(lane="review", durability=DURABILITY)
def review(ctx: Context, steps: int = 3, seconds: float = 0) -> int:
    return chain(ctx, "review", steps, seconds)


@app.agent(lane="ingest", durability=DURABILITY)
def ingest(ctx: Context, steps: int = 3, seconds: float = 0) -> int:
    return chain(ctx, "ingest", steps, seconds)
