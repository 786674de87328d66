import dataclasses
import datetime
import decimal
import uuid
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel

from layby.checkpoints.format.history import History
from layby.workers.engine.matching import Matcher
from layby.workers.identity.arguments import read_arguments
from layby.workers.identity.canonical import canonical


class Page(BaseModel):
    url: str


class PageWithLanguage(BaseModel):
    url: str
    language: str = "en"


@dataclasses.dataclass
class Tools:
    name: str
    client: object


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({"x", "y", 3}, {3, "y", "x"}),
        ((1, 2), [1, 2]),
        (1, 1.0),
        (Page(url="u"), PageWithLanguage(url="u")),
        (Tools("a", object()), Tools("a", object())),
    ],
)
def test_equal_data_is_the_same_call(one, other):
    assert canonical(one) == canonical(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, True),
        (1, "1"),
        (None, "null"),
        (b"a", b"b"),
        ([[1], 2], [1, [2]]),
        ({1: "a"}, {"1": "a"}),
        (["opaque"], object()),
        (PageWithLanguage(url="u"), PageWithLanguage(url="u", language="de")),
        (Tools("a", object()), Tools("b", object())),
        (datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)),
    ],
)
def test_other_data_is_another_call(one, other):
    assert canonical(one) != canonical(other)


def test_an_iterator_is_not_consumed_and_a_cycle_is_survived():
    items, cycle = iter([1, 2]), []
    cycle.append(cycle)
    assert canonical([items, cycle]) == '["list",["opaque"],["list",["opaque"]]]'
    assert list(items) == [1, 2]


@pytest.mark.parametrize("version", [1, 2])
def test_step_ids_never_change_because_stored_runs_hold_them(version):
    arguments = [
        {"page": Page(url="é"), 2: {3.5, None}},
        (b"\xff", datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC), datetime.timedelta(days=1)),
        [decimal.Decimal("1.10"), uuid.UUID(int=7), PurePosixPath("a/b"), object()],
    ]
    identities = Matcher(b"salt", History())
    calls = [identities.identify("call", "fetch", read_arguments(arguments, version)) for _ in range(2)]
    assert [(call.id, call.position) for call in calls] == [
        ("add09deac7f6f5a8", "5f60c9d52182d5b6"),
        ("6aa49fc220db88a8", "2ac487ad00a8e1ad"),
    ]
