"""An agent that passes one value through its input, a step, a child, a signal and its result."""

from datetime import datetime

from pydantic import BaseModel

from layby import Context, Layby

app = Layby()


class Visit(BaseModel):
    at: datetime
    towns: set[str]
    guide: str | None = None
    _booking: int = 0


def same(visit: Visit) -> Visit:
    return visit


@app.agent(lane="tours", durability="buffered")
def hand_back(ctx: Context, visit: Visit) -> Visit:
    return ctx.step("same", same, visit)


@app.agent(lane="tours")
def tour(ctx: Context, visit: Visit) -> list[Visit]:
    stepped = ctx.step("same", same, visit)
    joined = ctx.join(ctx.spawn(hand_back, visit))
    ctx.step("route", len, list(stepped.towns) + list(joined.towns))
    return [visit, stepped, joined, ctx.wait_for("more", returns=Visit)]
