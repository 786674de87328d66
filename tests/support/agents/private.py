"""An agent through which a private text passes in every way that data can."""

from layby import Context, Layby, Retry, Step, StepFailed
from tests.support.ledger import Ledger

app = Layby()
celery = app.celery


def echo(label: str, text: str) -> str:
    ledger = Ledger()
    with ledger.step(label):
        ledger.barrier(label)
    return text


def refuse(text: str) -> None:
    raise ValueError(text)


@app.agent(lane="review")
def child(ctx: Context, text: str) -> str:
    return text


@app.agent(lane="review")
def confide(ctx: Context, text: str, fail: bool = False) -> list[str]:
    box = ctx.lease("box", lambda: text, ttl=900, release=refuse)
    first = ctx.step(Step("first", key=text), echo, "first", text)
    try:
        ctx.step(Step("refuse", retry=Retry(attempts=2, backoff=0)), refuse, text)
    except StepFailed:
        if fail:
            raise RuntimeError(text) from None
    answer = ctx.wait_for("answer", returns=str, show=text)
    return [first, answer, ctx.call(child, text), ctx.step("last", echo, "last", box.get())]


@app.agent(lane="review")
def bulky(ctx: Context, data: str) -> str:
    copy = ctx.step("first", echo, "first", data)
    ctx.step("last", echo, "last", "")
    return copy
