"""A program written against the last release. Its workers and today's take turns at the same runs."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from pydantic import BaseModel

from layby import Context, Layby, Retry, Step, StepFailed
from tests.support.ledger import Ledger

app = Layby()
celery = app.celery

STOPS = ("first", "second", "third", "fourth")


class Order(BaseModel):
    price: Decimal
    tags: set[str]
    due: datetime
    note: str = "none"


@dataclass
class Line:
    text: str
    sizes: tuple[int, ...]


class Client:
    """The last release leaves such an object out of a step's id, and format 2 does not."""

    def __init__(self, region):
        self.region = region


def fetch(label: str, client: Client) -> Order:
    with Ledger().step(label):
        return Order(price=Decimal("1.50"), tags={"a", "b", "c"}, due=datetime(2030, 1, 1, tzinfo=UTC))


def describe(label: str, order: Order) -> Line:
    with Ledger().step(label):
        return Line(f"{order.price} {sorted(order.tags)} {order.due.isoformat()} {order.note}", (1, 2))


def fail(label: str) -> None:
    with Ledger().step(label):
        pass
    raise ValueError("out of stock")


def stop(label: str) -> str:
    ledger = Ledger()
    with ledger.step(label):
        ledger.barrier(label)
    return label


@app.agent(lane="orders")
def echo(ctx: Context, label: str) -> str:
    return ctx.step("echo", stop, label)


def handle(ctx: Context) -> list[str]:
    """Before each stop it takes steps of every kind, which the next worker must replay."""
    seen = []
    for name in STOPS:
        order = ctx.step("fetch", fetch, f"fetch {name}", Client("eu"))
        line = ctx.step(Step("describe", once=True), describe, f"describe {name}", order)
        seen.append(f"{line.text} {line.sizes}")
        seen += ctx.map("part", stop, [f"left {name}", f"right {name}"])
        try:
            ctx.step(Step("fail", retry=Retry(attempts=1)), fail, f"fail {name}")
        except StepFailed as failure:
            seen.append(failure.message)
        ctx.sleep(0.01)
        seen += [ctx.call(echo, f"child {name}"), ctx.wait_for("go", returns=str), ctx.step("stop", stop, name)]
    return seen


stepwise = app.agent(lane="orders", name="stepwise")(handle)
buffered = app.agent(lane="orders", name="buffered", durability="buffered")(handle)
