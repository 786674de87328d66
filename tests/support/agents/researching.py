"""An async agent with parallel steps, a retry, a timer, a child, an approval and a `once` step."""

import asyncio
import os

from layby import AsyncContext, Context, Layby, Retry, Step, current_step
from tests.support.ledger import Ledger

app = Layby()


async def tool(label: str) -> str:
    ledger = Ledger()
    with ledger.step(label):
        await ledger.async_barrier(label)
    return label


async def shaky() -> int:
    attempt = current_step().attempt
    await tool(f"try{attempt}")
    assert attempt == 3
    return attempt


@app.agent(lane="ingest")
def helper(ctx: Context) -> str:
    return ctx.step("help", tool, "help")


@app.agent(lane="review")
async def research(ctx: AsyncContext, nap: float = 0) -> list[object]:
    name = os.environ.get("TEST_STEP_NAME", "tool")
    print("an agent may print")
    found = await asyncio.gather(*(ctx.step(name, tool, f"tool{number}") for number in range(3)))
    attempts = await ctx.step(Step("shaky", retry=Retry(attempts=3, backoff=0)), shaky)
    _, helped, approved = await asyncio.gather(ctx.sleep(nap), ctx.call(helper), ctx.wait_for("approval", returns=bool))
    return [*found, attempts, helped, approved, await ctx.step(Step("publish", once=True), tool, "publish")]


@app.agent(lane="review")
def swallows_pauses(ctx: Context) -> int:
    def until_asked_to_stop() -> None:
        with Ledger().step("poll"):
            while not current_step().pause_requested:
                ctx.step("inner", asyncio.sleep, 0.02)

    ctx.step("poll", until_asked_to_stop)
    while True:
        try:
            return ctx.step("next", int)
        except BaseException:
            continue
