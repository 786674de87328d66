"""Agents that wait for an operator, and that can put any text, such as markup, into their steps and errors."""

import os

from layby import Context, Layby, Retry, Step, current_step
from tests.support.agents.chains import chain
from tests.support.ledger import Ledger

app = Layby()


def stumble(text: str) -> str:
    if current_step().attempt == 1:
        raise ValueError(text)
    return text


def fail_while_broken(text: str) -> str:
    if Ledger().is_held("broken"):
        raise ValueError(text)
    return text


def pay() -> int:
    Ledger().write("paid", pid=os.getpid())
    return 5


@app.agent(lane="review")
def review(ctx: Context, steps: int = 3) -> int:
    return chain(ctx, "review", steps, 0)


@app.agent(lane="review")
def staggered(ctx: Context, label: str) -> int:
    """Each run has barriers of its own."""
    return chain(ctx, label, 2, 0)


@app.agent(lane="desk")
def approve(ctx: Context, text: str) -> list[object]:
    said = ctx.step(Step(text, retry=Retry(2, backoff=0)), stumble, text)
    return [ctx.wait_for("approval", returns=bool, show=said), ctx.wait_for("amount", returns=int)]


@app.agent(lane="desk")
def brittle(ctx: Context, text: str) -> str:
    return ctx.step("try", fail_while_broken, text)


@app.agent(lane="desk")
def charge(ctx: Context) -> int:
    ctx.step("quote", int, "5")
    return ctx.step(Step("pay", once=True), pay)


@app.agent(lane="desk")
def sandboxed(ctx: Context) -> float:
    ctx.lease("sandbox", lambda: "box", ttl=900)
    ctx.step("measure", float, "nan")
    return ctx.wait_for("size", returns=float)
