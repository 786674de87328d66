"""The types that a user's type checker must infer. Each `type: ignore` marks a line that it must reject."""

from datetime import datetime
from typing import assert_type

from layby import AsyncContext, Child, Context, Layby, Lease, Run, Step

app = Layby()


def count(text: str, *, start: int = 0) -> int:
    return start + len(text)


async def fetch(url: str) -> bytes:
    return url.encode()


def open_box() -> float:
    return 1.0


async def open_box_later() -> float:
    return 1.0


def is_alive(box: float) -> bool:
    return box > 0


@app.agent(lane="a")
def child(ctx: Context, size: int, *, label: str = "") -> list[str]:
    return [label] * size


@app.agent(lane="a")
def plain(ctx: Context, url: str) -> int:
    assert_type(ctx.step("count", count, url, start=1), int)
    assert_type(ctx.step(Step("fetch"), fetch, url), bytes)
    assert_type(ctx.map("count", count, [url]), list[int])
    assert_type(ctx.map("fetch", fetch, [url], concurrency=2), list[bytes])
    assert_type(ctx.lease("box", open_box, ttl=9, check=is_alive), Lease[float])
    assert_type(ctx.lease("box", open_box, ttl=9).get(), float)
    assert_type(ctx.call(child, 1, label="x"), list[str])
    assert_type(ctx.call(awaited, url), bytes)
    assert_type(ctx.spawn(child, 1), Child[list[str]])
    assert_type(ctx.wait_for("approval", returns=bool), bool)
    assert_type(ctx.now(), datetime)
    ctx.step("count", count, 5)  # type: ignore
    ctx.step("count", count, url, begin=1)  # type: ignore
    ctx.map("count", count, [5])  # type: ignore
    ctx.lease("box", open_box, ttl=9, check=count)  # type: ignore
    ctx.lease("box", open_box, ttl=9, on_expiry="ignore")  # type: ignore
    ctx.call(child, "one")  # type: ignore
    return 0


@app.agent(lane="a")
async def awaited(ctx: AsyncContext, url: str) -> bytes:
    assert_type(await ctx.step("count", count, url), int)
    assert_type(await ctx.step("fetch", fetch, url), bytes)
    assert_type(await ctx.map("count", count, [url]), list[int])
    assert_type(await ctx.map("fetch", fetch, [url]), list[bytes])
    assert_type((await ctx.lease("box", open_box, ttl=9, check=is_alive)).get(), float)
    assert_type((await ctx.lease("box", open_box_later, ttl=9, check=is_alive)).get(), float)
    assert_type(await ctx.call(child, 1), list[str])
    assert_type(await ctx.join(await ctx.spawn(child, 1)), list[str])
    await ctx.step("fetch", fetch, 5)  # type: ignore
    await ctx.call(child)  # type: ignore
    ctx.step("fetch", fetch, url)  # type: ignore[unused-coroutine]
    return b""


def client() -> None:
    assert_type(plain.start("url").result(), int)
    assert_type(awaited.start(url="url").result(timeout=5), bytes)
    assert_type(child.options(run_id="mine").start(1), Run[list[str]])
    assert_type(child.start_many([{"size": 1}]), list[Run[list[str]]])
    assert_type(app.lane("a").pause().in_flight, int)
    plain.start(5)  # type: ignore
    child.options(run_id="mine").start(1, "label")  # type: ignore
