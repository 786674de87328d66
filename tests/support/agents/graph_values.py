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


def some_value(rng, depth=3):
    def inner():
        return some_value(rng, depth - 1)

    def words():
        return {f"w{rng.randrange(99)}" for _ in range(5)}

    def patch():
        fields = {"title": None, "tags": words(), "inner": inner(), "other": inner()}
        made = rng.choice([Patch, Urgent])(**dict(rng.sample(list(fields.items()), 2)))
        made._seen = rng.randrange(2)
        return made

    def trail():
        made = Trail([inner()])
        made.length = rng.randrange(3)
        return made

    leaves = [
        lambda: rng.choice(
            [None, True, 1, 1.0, "text", b"\xff", Size.SMALL, decimal.Decimal("1.10"), uuid.UUID(int=1)]
        ),
        lambda: datetime.datetime(2025, 10, 26, 1, 30, tzinfo=rng.choice([LONDON, None]), fold=rng.randrange(2)),
        lambda: datetime.time(1, 30, tzinfo=rng.choice([LONDON, datetime.UTC]), fold=1),
        lambda: rng.choice([set, frozenset])(words()),
        lambda: collections.Counter("abca"),
    ]
    branches = [
        lambda: rng.choice([list, tuple])([inner(), inner()]),
        lambda: collections.deque([inner()], 3),
        lambda: rng.choice([dict, collections.OrderedDict])({"b": inner(), (1, 2): inner(), "a": inner()}),
        lambda: collections.defaultdict(list, a=[inner()]),
        lambda: Urgent(level=1, inner=inner()),
        patch,
        trail,
    ]
    return rng.choice(leaves + branches if depth else leaves)()


def described(value, set_order=list):
    """Everything that a program could observe of a value. For a time, `repr` includes the zone and the fold."""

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
