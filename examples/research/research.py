"""Answers a question from a folder of documents, and publishes the answer once a person agrees."""

import asyncio
import shutil
from functools import partial
from pathlib import Path

import openai
import tools

from layby import AsyncContext, Layby, Retry, Step

app = Layby()

# Retry only temporary errors. A Retry-After header is honoured, and a long backoff gives up the worker slot.
TEMPORARY_ERRORS = Retry(attempts=5, on=(openai.APIConnectionError, openai.RateLimitError, openai.InternalServerError))


def model_step(name: str) -> Step:
    # The timeout also bounds how long a pause waits for the call.
    return Step(name, retry=TEMPORARY_ERRORS, timeout=120)


# After a pause or a crash this function starts again from the top, and each finished step returns its stored result.
# So all that reads or changes the world is in a step, and the code between them only passes values along.
@app.agent(lane="research")
async def research(ctx: AsyncContext, question: str, folder: str = "documents") -> tools.Report:
    # The copy is checked after every resume, and removed when the run ends. If it has gone, the run is blocked,
    # because a new copy might differ from the one that the notes so far were taken from.
    snapshot = await ctx.lease(
        "snapshot", partial(tools.take_snapshot, folder), ttl=7 * 86400, check=Path.is_dir, release=shutil.rmtree
    )

    plan = await ctx.step(model_step("plan"), tools.plan, question)

    # Steps run in parallel under plain asyncio. A pause lets those in flight finish, and keeps each result.
    queries = [question, *plan.keywords]
    hits = await asyncio.gather(*(ctx.step("search", tools.search, snapshot, query) for query in queries))
    # Sorted, since a set's order differs between processes and a replay must ask for the same steps.
    names = sorted({name for found in hits for name in found})

    # ctx.map does the same with a limit, so that the model's server is not overloaded.
    notes = await ctx.map(model_step("read"), partial(tools.read, snapshot, question), names, concurrency=3)

    answer = await ctx.step(model_step("conclude"), tools.conclude, question, notes)
    report = tools.Report(question=question, answer=answer, notes=dict(zip(names, notes, strict=True)))

    # The run holds no worker slot while it waits. `layby show` displays the report to whoever decides.
    if await ctx.wait_for("approval", returns=bool, show=report, timeout=86400):
        # If a crash leaves it unknown whether this happened, the run asks a person rather than publish twice.
        await ctx.step(Step("publish", once=True), tools.publish, report)
    return report
