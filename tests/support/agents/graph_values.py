"""Values that JSON alone would change, for a graph's state and for what tools leave in an object."""

import collections
import dataclasses
import datetime
import decimal
import enum
import uuid
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, PrivateAttr, field_validator

from layby.checkpoints.values import sets

LONDON = ZoneInfo("Europe/London")


class Size(enum.Enum):
    SMALL = "s"


class Patch(BaseModel):
    model_config = ConfigDict(extra="allow")
    title: str | None = None
    tags: set[str] = set()
    inner: Any = None
    _seen: int = PrivateAttr(0)


class Urgent(Patch):
    level: int = 1

    @field_validator("level")
    @classmethod
    def raised(cls, level):
        return level + 1


@dataclasses.dataclass
class Trail:
    stops: list
    length: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        self.stops.append("start")


TYPES = [Size, Patch, Urgent, Trail]


def some_value(chance, depth=3):
    def inner():
        return some_value(chance, depth - 1)

    def words():
        return {f"w{chance.randrange(99)}" for _ in range(5)}

    def patch():
        fields = {"title": None, "tags": words(), "inner": inner(), "other": inner()}
        made = chance.choice([Patch, Urgent])(**dict(chance.sample(list(fields.items()), 2)))
        made._seen = chance.randrange(2)
        return made

    def trail():
        made = Trail([inner()])
        made.length = chance.randrange(3)
        return made

    leaves = [
        lambda: chance.choice(
            [None, True, 1, 1.0, "text", b"\xff", Size.SMALL, decimal.Decimal("1.10"), uuid.UUID(int=1)]
        ),
        lambda: datetime.datetime(2025, 10, 26, 1, 30, tzinfo=chance.choice([LONDON, None]), fold=chance.randrange(2)),
        lambda: datetime.time(1, 30, tzinfo=chance.choice([LONDON, datetime.UTC]), fold=1),
        lambda: chance.choice([set, frozenset])(words()),
        lambda: collections.Counter("abca"),
    ]
    branches = [
        lambda: chance.choice([list, tuple])([inner(), inner()]),
        lambda: collections.deque([inner()], 3),
        lambda: chance.choice([dict, collections.OrderedDict])({"b": inner(), (1, 2): inner(), "a": inner()}),
        lambda: collections.defaultdict(list, a=[inner()]),
        lambda: Urgent(level=1, inner=inner()),
        patch,
        trail,
    ]
    return chance.choice(leaves + branches if depth else leaves)()


def described(value, set_order=list):
    """All that a program could tell about a value. `repr` has a time's zone and fold."""

    def each(items):
        return [described(item, set_order) for item in items]

    name = sets.plain_type(value).__name__
    if isinstance(value, BaseModel):
        return [name, each(value), sorted(value.model_fields_set), value.__pydantic_private__]
    if isinstance(value, dict):
        return [name, repr(getattr(value, "default_factory", None)), each(value.items())]
    if isinstance(value, set | frozenset):
        return [name, each(set_order(value))]
    if isinstance(value, list | tuple | collections.deque):
        return [name, getattr(value, "maxlen", None), each(value)]
    return [name, each([value.stops, value.length])] if isinstance(value, Trail) else repr(value)
