import itertools
import json
import math
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from io import StringIO
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID

import pytest
from pydantic import (
    BaseModel,
    Field,
    ImportString,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
)
from typing_extensions import TypedDict

from layby.checkpoints.values import codec
from layby.checkpoints.values.codec import codec_for, plain
from layby.checkpoints.values.sets import plain_type
from layby.errors import Unstorable

T = TypeVar("T")
BINARY = bytes(range(256))
NOON = datetime(2030, 1, 2, 12, 0, 0, 1, UTC)


class Aliased(BaseModel, extra="forbid", serialize_by_alias=True):
    left: int = Field(alias="right")
    right: int = Field(validation_alias="in", serialization_alias="out")

    @computed_field
    @property
    def total(self) -> int:
        return self.left + self.right


class Box(BaseModel, Generic[T]):
    item: T


class Approve(BaseModel):
    why: str


class Reject(BaseModel):
    why: str


class Signed(Approve):
    signer: str


class Tagged(BaseModel):
    type: Literal["tagged"] = "tagged"
    default: bytes = b""
    metadata: dict[str, Any] = {}


class Strict(BaseModel, strict=True):
    at: datetime
    pair: tuple[int, bytes]


class Tidy(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def stripped(cls, name):
        return name.strip()


class Doubling(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def doubled(cls, number):
        return number * 2


class Trimmed(BaseModel):
    score: float
    connection: Any = Field(default=None, exclude=True)

    @field_serializer("score")
    def rounded(self, score):
        return round(score, 1)


class Link(BaseModel):
    next: "Link | None" = None


@dataclass
class Scan:
    data: bytes
    boxes: list[Box[bytes]] = field(default_factory=list)


@dataclass
class Measured:
    text: str
    size: int = field(init=False)

    def __post_init__(self):
        self.size = len(self.text)


@dataclass
class Counter:
    hits: int = field(init=False, default=0)


class Row(TypedDict):
    data: bytes
    at: NotRequired[datetime]


class Point(NamedTuple):
    x: int
    y: float


Colour = Enum("Colour", {"RED": 1})
Size = Enum("Size", {"SMALL": 1})
Magic = Enum("Magic", {"PNG": b"PNG"})


def nested(levels, wrap=lambda inner: [inner], value=None):
    for _ in range(levels):
        value = wrap(value)
    return value


def counted(hits):
    counter = Counter()
    counter.hits = hits
    return counter


def containing_itself():
    loop = []
    loop.append(loop)
    return loop


def stored(annotation, value):
    """The value that the first execution returns. Asserts that a replay in another process gets the same."""
    text, first = codec_for(annotation).encode(value)
    assert repr(codec.Codec(annotation).decode(text)) == repr(first)
    return first


def cases(*rows):
    return [pytest.param(*row, id=f"{place}-{type(row[1]).__name__}") for place, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("annotation", "value"),
    cases(
        (Aliased, Aliased(**{"right": 1, "in": 2})),
        (Box[Box[datetime]], Box[Box[datetime]](item={"item": NOON})),
        (Approve | Signed, Signed(why="good", signer="me")),
        (list[Approve | Tagged | None], [Tagged(default=BINARY, metadata={"a": [1]}), None, Approve(why="")]),
        (Strict, Strict(at=NOON, pair=(1, BINARY))),
        (Tidy, Tidy(name=" a ")),
        (RootModel[list[bytes]], RootModel[list[bytes]]([BINARY])),
        (Scan, Scan(BINARY, [Box[bytes](item=BINARY)])),
        (Measured, Measured("four")),
        (Counter, counted(3)),
        (Row, {"at": NOON, "data": BINARY}),
        (Point, Point(1, math.inf)),
        (datetime, datetime(2030, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=45)))),
        (tuple[datetime, date, time], (datetime.min, date.max, time(1, 2, 3, 4))),
        (timedelta, timedelta(days=-400, microseconds=1)),
        (Decimal, Decimal("0.10000000000000000000000000000000001")),
        (tuple[UUID, Path], (UUID(int=5), Path("a/b"))),
        (bytes, BINARY),
        (dict[bytes, list[bytes | None]], {BINARY: [b"", None, b"abcd"]}),
        (Box[float], Box[float](item=-math.inf)),
        (int, -(10**400)),
        (set[tuple[int, str]], {(1, "a"), (2, "b")}),
        (frozenset[Colour], frozenset([Colour.RED])),
        (dict[int, dict[date, dict[Colour, bool]]], {1: {date.min: {Colour.RED: True}}}),
        (dict[tuple[int, int], int], {(1, 2): 3}),
        (list[int | str], [1, "1"]),
        (Iterable[bytes], [BINARY]),
        (None, None),
        (Any, {"": [2**64 + 1, 0.1, 1e308, math.inf, True, None, '\0"\\\u2028\U0001f600', "**********"]}),
        (Any, nested(190)),
        (Any, nested(150, lambda inner: {"a": inner})),
        (Link, nested(120, lambda inner: Link(next=inner))),
    ),
)
def test_a_value_comes_back_as_it_went_in(annotation, value):
    back = stored(annotation, value)
    assert back == value
    assert plain_type(back) is type(value)


def test_nan_stays_nan():
    assert math.isnan(stored(Any, [math.nan])[0])
    assert math.isnan(stored(Box[float], Box[float](item=math.nan)).item)


@pytest.mark.parametrize(
    ("expected", "value"),
    cases(
        ({"left": 1, "right": 2}, Aliased(**{"right": 1, "in": 2})),
        ({"text": "ab", "size": 2}, Measured("ab")),
        ("2030-01-02T12:00:00.000001Z", NOON),
        ([1, [2.5, "a"]], (1, (2.5, "a"))),
        ([1], {1}),
        ("1.10", Decimal("1.10")),
        (1, Colour.RED),
        ({"1": "a"}, {1: "a"}),
    ),
)
def test_without_an_annotation_even_the_first_execution_gets_plain_data(expected, value):
    assert stored(Any, value) == expected
    assert plain(codec_for(Any).encode(value)[0]) == expected


def test_what_a_model_chooses_to_leave_out_is_left_out():
    assert stored(Trimmed, Trimmed(score=0.123, connection=StringIO())) == Trimmed(score=0.1)


def test_a_generic_model_may_be_built_without_its_parameter():
    assert stored(Box[bytes], Box(item=BINARY)).item == BINARY


def test_an_iterable_argument_is_read_into_a_list():
    accepted = codec_for(dict[str, Iterable[bytes]]).validate({"a": iter(["text"])})
    assert accepted == {"a": [b"text"]}


def test_the_order_of_a_union_is_not_confused_by_the_cache():
    assert type(codec_for(Approve | Reject).decode(b'{"why":""}')) is Approve
    assert type(codec_for(Reject | Approve).decode(b'{"why":""}')) is Reject


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    cases(
        (Any, object(), "unknown type"),
        (Any, {"a": [threading.Lock()]}, "lock"),
        (Any, lambda: 1, "unknown type"),
        (Any, b"text", "returns="),
        (Any, {"a": deque([b"text"])}, "bytes"),
        (Any, {b"key": 1}, "bytes"),
        (Any, {1: b"text"}, "bytes"),
        (Any, Magic.PNG, "bytes"),
        (Any, Box[bytes](item=b"text"), "bytes"),
        (Any, Box[float](item=math.nan), "come back as None"),
        (Tagged, Tagged(metadata={"a": b"text"}), "bytes"),
        (str | bytes, b"text", "come back as text"),
        (bytes | str, "text", "come back as bytes"),
        (set[str | bytes], {b"text", "a"}, "come back as text"),
        (Any, {1: "a", "1": "b"}, "lose keys"),
        (Approve | Reject, Reject(why="no"), "come back as Approve"),
        (Colour | Size, Size.SMALL, "one of Colour"),
        (list[Approve], [Signed(why="", signer="me")], "without signer"),
        (Doubling, Doubling(number=1), "changes each time"),
        (Box[SecretStr], Box[SecretStr](item="hunter2"), "stars"),
        (Any, [SecretStr("hunter2")], "stars"),
        (int, "hunter2", "not the declared int"),
        (Approve, {"why": "hunter2"}, "not the declared Approve"),
        (str, "hunter2\ud800", "lone surrogate"),
        (Any, {"\udcff": 1}, "lone surrogate"),
        (Any, (number for number in [1]), "into a list"),
        (Iterable[int], iter([1]), "into a list"),
        (Any, Box(item={"endless": itertools.count()}), "its count"),
        (Any, StringIO("an open file"), "only once"),
        (Any, containing_itself(), "contains itself"),
        (Any, nested(220), "200 levels"),
        (Any, nested(100_000), "200 levels"),
        (Decimal, Decimal("NaN"), "finite"),
        (Any, [10**5000], "out of range"),
    ),
)
def test_what_would_not_come_back_whole_is_refused_by_type_and_cause(annotation, value, cause):
    with pytest.raises(Unstorable) as problem:
        codec_for(annotation).encode(value)
    message = str(problem.value)
    assert f"type {type(value).__name__}" in message and cause in message
    assert "hunter2" not in message and message.isprintable()


@pytest.mark.parametrize("annotation", [threading.Thread, Iterator[int], Box[ImportString], ImportString[int]])
def test_a_type_without_a_safe_json_form_is_refused_before_any_value_exists(annotation):
    with pytest.raises(Unstorable, match="has no JSON form"):
        codec_for(annotation)


def test_a_value_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(codec, "MAX_VALUE_BYTES", 2**20)
    with pytest.raises(Unstorable, match=r"takes 2 MiB.*limit is 1 MiB"):
        codec_for(str).encode("x" * 2**21)


def test_data_that_no_longer_fits_names_the_field_but_not_its_content():
    with pytest.raises(Unstorable, match=r"Box\[int\] \(item: ") as problem:
        codec_for(Box[int]).decode(b'{"item":"hunter2"}')
    assert "hunter2" not in str(problem.value)


def test_reading_never_imports_what_the_data_names(tmp_path):
    (tmp_path / "named_in_data.py").write_text("def call(): pass")
    name = "named_in_data.call"
    data = {"__class__": name, "py/object": name, "__type__": name, "__value__": [], "$ref": name, "type": name}
    text = json.dumps(data).encode()
    assert codec_for(Any).decode(text) == codec_for(dict[str, Any] | Approve).decode(text) == plain(text) == data
    assert "named_in_data" not in sys.modules
