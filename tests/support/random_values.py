"""Random nested values, each with its annotation, and a description of all that a program can observe of one."""

import dataclasses
import json
import math
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, PrivateAttr, create_model
from typing_extensions import TypedDict

from layby.checkpoints.values.codec import Codec
from layby.checkpoints.values.payloads import Keyring, Payload
from layby.checkpoints.values.sets import plain_type

ZONES = [None, UTC, timezone(timedelta(hours=-3), "BRT"), ZoneInfo("Europe/Berlin"), ZoneInfo("Australia/Lord_Howe")]
# In Berlin: the end of summer time, its start, and a day when the UTC offset was no whole number of minutes.
DAYS = [date(2025, 10, 26), date(2025, 3, 30), date(1880, 1, 1)]
Suit = Enum("Suit", ["clubs", "hearts", "spades"])


class Noted(BaseModel, frozen=True):
    _note: object = PrivateAttr(default=None)


class Pet(BaseModel):
    name: str = ""


class Cat(Pet):
    lives: int = 9


def _word(rng):
    return "".join(rng.choices('abcé"', k=rng.randrange(5)))


def _moment(rng):
    return datetime.combine(
        rng.choice(DAYS), time(2, 30, 0, rng.randrange(10**6), fold=rng.randrange(2)), rng.choice(ZONES)
    )


KEYS = [
    (str, _word),
    (int, lambda rng: rng.randrange(-64, 64) * 8),
    (datetime, _moment),
    (Suit, lambda rng: rng.choice(list(Suit))),
    (UUID, lambda rng: UUID(int=rng.getrandbits(128))),
]
HASHABLE = [
    *KEYS,
    (float, lambda rng: rng.choice([-0.0, math.inf, rng.random()])),
    (bytes, lambda rng: rng.randbytes(3)),
    (Decimal, lambda rng: Decimal(rng.randrange(1000)) / 100),
    (time, lambda rng: _moment(rng).timetz()),
    (str | date | None, lambda rng: rng.choice([None, "2025-10-27", *DAYS])),
]
LEAVES = [*HASHABLE, (Pet, lambda rng: rng.choice([Pet(), Pet(name=""), Cat(name="Tom")]))]


def shape(rng, depth, hashable=False):
    """An annotation, and a function that makes values of it."""
    if not depth or rng.random() < 0.1:
        return rng.choice(HASHABLE if hashable else LEAVES)
    form = rng.choice(["tuple", "frozenset", "named", *([] if hashable else ["list", "set", "dict", "record"] * 2)])
    item, make = shape(rng, depth - 1, hashable or form in ("set", "frozenset"))

    def some(rng):
        return [make(rng) for _ in range(rng.randrange(5))]

    if form in ("tuple", "frozenset", "set"):
        kind = {"tuple": tuple, "frozenset": frozenset, "set": set}[form]
        return (tuple[item, ...] if kind is tuple else kind[item]), lambda rng: kind(some(rng))
    if form == "named":
        pair = NamedTuple("Pair", [("left", item), ("right", item)])  # noqa: UP014
        return pair, lambda rng: pair(make(rng), make(rng))
    if form == "list":
        declared, kind = rng.choice([(list, list), (Sequence, tuple), (deque, lambda items: deque(items, 6))])
        return declared[item], lambda rng: kind(some(rng))
    if form == "dict":
        key, make_key = rng.choice(KEYS)
        declared, kind = rng.choice(
            [
                (dict, dict),
                (OrderedDict, OrderedDict),
                (Mapping, Counter),
                (dict, lambda pairs: defaultdict(set, pairs)),
            ]
        )
        return declared[key, item], lambda rng: kind({make_key(rng): each for each in some(rng)})
    return _record(rng, item, make)


def _record(rng, item, make):
    form = rng.choice(["model", "dataclass", "typed dict"])
    if form == "model":
        model = create_model("Model", __base__=Noted, first=(item, ...), second=(item | None, None), third=(int, 0))

        def make_model(rng):
            chosen = rng.sample([("second", None), ("second", make(rng)), ("third", 0)], rng.randrange(3))
            made = model.model_construct(first=make(rng), **dict(chosen))
            made._note = rng.choice([None, (_word(rng), _moment(rng)), {"a", "b", "c"}])
            return made

        return model, make_model
    if form == "dataclass":
        kind = dataclasses.make_dataclass("Record", [("first", item)], frozen=True, slots=rng.random() < 0.5)
    else:
        kind = TypedDict("Row", {"first": item})  # noqa: UP013
    return kind, lambda rng: kind(first=make(rng))


def example(seed):
    """The annotation depends on the seed alone, so that another process can build it too."""
    rng = random.Random(seed)
    annotation, make = shape(rng, 3)
    return annotation, make(rng)


def observed(value):
    kind = plain_type(value).__name__
    if isinstance(value, BaseModel):
        were_set = sorted(value.model_fields_set)
        return [kind, observed(dict(value)), were_set, observed(value.__pydantic_private__)]
    if dataclasses.is_dataclass(value):
        return [kind, observed(value.first)]
    if isinstance(value, dict):
        return [
            kind,
            repr(getattr(value, "default_factory", None)),
            [list(map(observed, pair)) for pair in value.items()],
        ]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [kind, getattr(value, "maxlen", None), [observed(item) for item in value]]
    return repr(value)


def describe_stored():
    """Reads stored values from stdin, and prints what a replay in this process sees of each."""
    for line in sys.stdin:
        seed, payload = json.loads(line)
        value = Codec(example(seed)[0]).decode(Keyring().unpack(Payload.model_validate(payload)))
        print(json.dumps([observed(value), repr(value)]))
