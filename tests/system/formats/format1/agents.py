"""The agents of the stored sample. Frozen: they stand for users' code, which an upgrade must not force to change."""

from datetime import date, timedelta

from pydantic import BaseModel

from layby import AsyncContext, Context, Layby, Retry, Step, StepFailed, current_step
from tests.support.ledger import Ledger

AGES = timedelta(days=36_000)

app = Layby()


class Note(BaseModel):
    text: str
    day: date = date(2020, 1, 1)


def interfere(run_id, label):
    """The script that makes the sample replaces this, to stop each run where it wants it."""


def do(label: str, *_) -> str:
    with Ledger().step(label):
        interfere(current_step().run_id, label)
    return label.upper()


def acquire(run_id: str) -> str:
    Ledger().write("begin", run=run_id, label="acquire")
    return "ACQUIRE"


def write(text: str) -> Note:
    do("write")
    return Note(text=text)


@app.agent(lane="open", version=1)
def plain(ctx: Context, text: str) -> Note:
    note = ctx.step("write", write, text)
    ctx.step("check", do, "check")
    return note


@app.agent(lane="held")
def varied(ctx: Context) -> list[str]:
    """Every way in which a step is known, so that a change to any step id shows."""
    box = ctx.lease("box", lambda: acquire(ctx.run_id), ttl=AGES, check=lambda value: value == "ACQUIRE")
    data = [Note(text="é", day=date(2021, 2, 3)), {"b": 1.0, "a": None}, {2, 1}, b"\xff", timedelta(1), box]
    done = [ctx.step("data", do, "data", data, ctx.now(), ctx.uuid()), ctx.step(Step("keyed", key=7), do, "keyed")]
    done += [ctx.step("twin", lambda label=label: do(label)) for label in ("twin1", "twin2")]
    try:
        ctx.step("caught", do, "caught")
    except StepFailed as failure:
        done.append(failure.type_name)
    with ctx.scope("branch"):
        done.append(ctx.step("scoped", do, "scoped"))
    return [*done, ctx.step("last", do, "last"), box.get()]


@app.agent(lane="wide")
async def parallel(ctx: AsyncContext) -> list[str]:
    return await ctx.map("item", do, ["a", "b", "c", "d"], concurrency=2)


@app.agent(lane="open")
def leased(ctx: Context) -> str:
    box = ctx.lease("box", lambda: acquire(ctx.run_id), ttl=60)
    ctx.sleep(120)
    return ctx.step("use", do, "use", box)


@app.agent(lane="open")
def careful(ctx: Context) -> list[str]:
    return [ctx.step("prepare", do, "prepare"), ctx.step(Step("pay", once=True), do, "pay")]


@app.agent(lane="open")
def sleeper(ctx: Context, seconds: float) -> list[str]:
    before = ctx.step("before", do, "before")
    ctx.sleep(seconds)
    return [before, ctx.step("after", do, "after")]


@app.agent(lane="open")
def stubborn(ctx: Context) -> int:
    def call() -> int:
        do("call")
        return current_step().attempt

    return ctx.step(Step("call", retry=Retry(attempts=2, backoff=3600)), call)


@app.agent(lane="open")
def asking(ctx: Context, text: str) -> list[str]:
    note = ctx.step("write", write, text)
    first = ctx.wait_for("first", returns=str, show=len(note.text), timeout=AGES)
    return [note.text, first, ctx.wait_for("second", returns=str)]


@app.agent(lane="open")
def parent(ctx: Context) -> list[str]:
    return [ctx.step("plan", do, "plan"), *ctx.call(sleeper, 3600)]
