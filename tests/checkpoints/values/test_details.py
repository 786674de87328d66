import collections as aliased
import copy
import pickle
import re
import threading
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from ipaddress import IPv4Address
from pathlib import PurePath, PureWindowsPath
from time import monotonic_ns
from types import MappingProxyType
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import numpy
import pandas
import pytest
from dateutil import tz
from pydantic import BaseModel, HttpUrl, PlainSerializer, PrivateAttr, field_validator

from layby.checkpoints.values.codec import Codec, codec_for, encode_untyped
from layby.checkpoints.values.payloads import Detailed, Keyring
from layby.checkpoints.values.sets import ordered, plain_type
from layby.errors import BadInput, Unstorable
from layby.workers.definitions.agent import Definition

BERLIN = ZoneInfo("Europe/Berlin")
SECOND_HALF_PAST_TWO = datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=BERLIN)
Point = namedtuple("Point", "x y")


class Change(BaseModel):
    email: str | None = None
    at: datetime | None = None


class Entity(BaseModel):
    id: int

    def __eq__(self, other):
        return self.id == other.id


class Debtor(Entity):
    owes: int = 0


class Session(BaseModel):
    _turns: int = 0
    _last: Change | None = None
    _lock: Any = PrivateAttr(default_factory=threading.Lock)
    _unannotated = None


class Tree(BaseModel):
    children: list["Tree"] = []
    _parent: "Tree | None" = None

    def model_post_init(self, context):
        for child in self.children:
            child._parent = self


class Tags(BaseModel):
    names: set[str]

    @field_validator("names")
    @classmethod
    def lowered(cls, names):
        return {name.lower() for name in names}


@dataclass
class Score:
    value: float
    made: int = field(init=False, compare=False, default_factory=monotonic_ns)


@dataclass
class Log:
    size: int = field(init=False)
    tags: set[str] = field(init=False, default_factory=set)
    zones: dict[str, ZoneInfo] = field(init=False, default_factory=dict)

    def __post_init__(self):
        self.size = 0


class Page(list):
    __slots__ = ("_cursor", "client", "next_token")


class Text(str):
    pass


class Record(dict):
    pass


class Seasonal(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=moment.month // 7)


def stored(annotation, value):
    """The value that a replay gets. Asserts that the first execution got the same."""
    text, first = codec_for(annotation).encode(value)
    keyring = Keyring([b"k" * 32])
    replayed = Codec(annotation).decode(keyring.unpack(keyring.pack(text)))
    assert repr(replayed) == repr(first)
    return replayed


def having(made, **attributes):
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def session(**private):
    return having(Session(), **private)


def chain(length, *, circular=False):
    last = tree = Tree()
    for _ in range(length):
        tree = Tree(children=[tree])
    last.children = [tree] if circular else []
    return tree


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime, datetime(2025, 1, 1, tzinfo=tz.gettz("Europe/Paris"))),
        (str | datetime, SECOND_HALF_PAST_TWO),
        (float | Decimal, Decimal("1.10")),
        (float, 2**60 + 1),
        (dict[int | str, int], {1: 1}),
        (dict[str, Any] | Change, Change(email="a")),
        (list[int] | tuple[int, ...], (1,)),
        (tuple[int, int], Point(1, 2)),
        (Entity, Debtor(id=1)),
        (Score, Score(0.5)),
        (Log, having(Log(), size=2, tags={"a"}, zones={"home": BERLIN})),
        (list[re.Pattern], [re.compile("a", re.IGNORECASE), re.compile("(?s)b")]),
        (PurePath, PureWindowsPath("c:/a")),
        (str | IPv4Address, IPv4Address("10.0.0.1")),
        (str | HttpUrl, HttpUrl("https://example.com")),
        (Counter, Counter([("a", "b"), date.min])),
        (OrderedDict, OrderedDict({(1, 2): 3})),
        (Iterable[int], {3}),
        (AbstractSet[str], {"a"}),
        (set[int], {24, 16, 8, 0}),
        (deque[int], deque([1], maxlen=4)),
        (Counter, Counter([1, 1])),
        (Counter[tuple[str, str]], Counter([("a", "b")])),
        (defaultdict, defaultdict(list, a=[1])),
        (defaultdict[str, Change], defaultdict(Change, a=Change())),
        (Mapping[str, int], MappingProxyType({"a": 1})),
        (ChainMap[str, int], ChainMap({"a": 1}, {"a": 2})),
        (Any, {"words": Counter("aab"), "recent": OrderedDict(b=1, a=2), "pages": range(1, 9, 2)}),
        (dict[str, numpy.floating], {"a": numpy.float32(0.1)}),
        (numpy.int8 | None, numpy.int8(3)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_keeps_its_class_and_its_settings(annotation, value):
    back = stored(annotation, value)
    assert (plain_type(back), repr(back)) == (type(value), repr(value))


def test_a_defaultdict_keeps_a_factory_that_gives_a_constant():
    assert stored(defaultdict[str, int], defaultdict(lambda: 5))["new"] == 5
    nested = stored(dict[str, dict[str, int]], defaultdict(lambda: defaultdict(int)))
    nested["a"]["b"] += 1
    assert nested == {"a": {"b": 1}}
    assert nested["c"] == {}


def test_a_nested_defaultdict_keeps_its_factories_however_they_name_the_classes():
    local = defaultdict
    for factory in (lambda: aliased.defaultdict(int), lambda: local(int)):
        assert stored(defaultdict[str, defaultdict[str, int]], defaultdict(factory))["a"]["b"] == 0


def test_a_subclass_of_a_standard_type_whose_attributes_hold_no_data_becomes_that_type():
    assert stored(list[int], having(Page([1]), next_token=None, client=threading.Lock(), _cursor=1)) == [1]
    assert stored(Any, having(Record(a=1), a=1)) == {"a": 1}


def test_the_way_out_for_missing_values_of_pandas_works():
    df = pandas.DataFrame({"at": pandas.to_datetime([None, "2025-01-01"]), "n": pandas.array([1, None])})
    rows = df.astype(object).where(df.notna(), None).to_dict("records")
    assert stored(list[dict], rows) == [{"at": None, "n": 1}, {"at": "2025-01-01T00:00:00", "n": None}]


def test_scalars_of_numpy_become_equal_python_values():
    value = {"n": numpy.int64(2**62), "all": [numpy.float32(0.1), numpy.True_, numpy.str_("a")]}
    assert repr(stored(Any, value)) == "{'n': 4611686018427387904, 'all': [0.10000000149011612, True, 'a']}"
    assert type(stored(Score, Score(numpy.float32(0.5))).value) is float
    assert stored(date, numpy.datetime64("2025-01-02")) == date(2025, 1, 2)


def test_undeclared_parts_stay_plain_beside_declared_ones():
    back = stored(tuple[datetime, dict[str, Any]], (SECOND_HALF_PAST_TWO, {"at": SECOND_HALF_PAST_TWO, "pair": (1, 2)}))
    assert (back[0].tzinfo, back[0].fold) == (BERLIN, 1)
    assert back[1] == {"at": "2025-10-26T02:30:00+01:00", "pair": [1, 2]}


def test_private_attributes_that_are_data_are_kept_and_others_are_made_anew():
    back = stored(Session, session(_turns=3, _last=Change(at=SECOND_HALF_PAST_TWO)))
    assert (back._turns, back._last.model_fields_set, back._last.at.tzinfo) == (3, {"at"}, BERLIN)
    assert back._lock.acquire(blocking=False)
    tree = stored(Tree, chain(90))
    assert tree.children[0]._parent is tree


def test_a_set_keeps_its_order_even_if_a_validator_builds_it():
    tags = Tags(names=set("abcdefgh"))
    back = stored(Tags, tags)
    assert list(back.names) == list(tags.names)
    assert type(back.names) is not set


def test_details_reach_the_right_members_of_a_set_that_a_serializer_sorts():
    annotation = Annotated[set[datetime], PlainSerializer(sorted, return_type=list[datetime])]
    days = {datetime(2025, 1, day, tzinfo=BERLIN if day % 2 else UTC) for day in range(1, 9)}
    assert repr(stored(annotation, days)) == repr(days)


def test_a_set_that_was_given_as_json_is_iterated_in_that_order():
    assert list(codec_for(frozenset[str]).decode(b'["h","a","g","b","f","c"]')) == list("hagbfc")


@pytest.mark.parametrize("kind", [set, frozenset])
def test_sets_made_from_a_stored_set_have_a_fixed_order_too(kind):
    letters = ordered(kind, "hagbfc")
    assert "".join(letters - {"g"}) == "habfc"
    assert "".join(kind("chb") & letters) == "hbc"
    assert "".join(letters.union("zyx")) == "hagbfcxyz"
    assert "".join(letters ^ ordered(set, "zya")) == "hgbfczy"
    for made in (letters.copy(), copy.deepcopy(letters), pickle.loads(pickle.dumps(letters))):
        assert ("".join(made), plain_type(made)) == ("hagbfc", kind)


def test_a_stored_set_can_be_changed_like_any_other():
    letters = ordered(set, "hag")
    letters |= {"z", "y"}
    letters.discard("a")
    assert repr(letters) == "{'h', 'g', 'y', 'z'}"
    assert [letters.pop() for _ in range(4)] == ["g", "h", "z", "y"]
    with pytest.raises(KeyError):
        letters.pop()


def test_a_value_sent_without_a_type_has_its_details_for_a_reader_that_declares_one():
    text = encode_untyped({"changes": [Change(at=SECOND_HALF_PAST_TWO)]})
    (change,) = codec_for(dict[str, list[Change]]).decode(text)["changes"]
    assert (change.model_fields_set, change.at.tzinfo, change.at.fold) == ({"at"}, BERLIN, 1)
    assert codec_for(Any).decode(text) == {"changes": [{"email": None, "at": "2025-10-26T02:30:00+01:00"}]}


def test_the_json_is_complete_without_the_details_and_plain_data_has_none():
    text, _ = codec_for(Change).encode(Change(at=SECOND_HALF_PAST_TWO))
    assert Keyring().pack(text).data == '{"email":null,"at":"2025-10-26T02:30:00+01:00"}'
    assert Keyring().pack(codec_for(Any).encode({"a": [1, "b"]})[0]).details is None


def test_details_are_encrypted():
    text, _ = codec_for(Session).encode(session(_unannotated="hunter2"))
    assert "hunter2" in Keyring().pack(text).model_dump_json()
    assert "hunter2" not in Keyring([b"k" * 32]).pack(text).model_dump_json()


def test_details_survive_a_change_of_the_declared_type():
    class Wider(BaseModel):
        phone: str = ""
        at: str

    text, _ = codec_for(Change).encode(Change(at=SECOND_HALF_PAST_TWO))
    assert codec_for(Wider).decode(text).model_dump(exclude_unset=True) == {"at": "2025-10-26T02:30:00+01:00"}


def test_details_cannot_name_a_class_that_the_type_does_not():
    subclass = b'{"class":["tests.checkpoints.values.test_details:Session",{}]}'
    assert type(codec_for(Change).decode(Detailed.of(b"{}", subclass))) is Change
    with pytest.raises(Unstorable, match="does not name"):
        codec_for(Change).decode(Detailed.of(b"{}", b'{"value":["threading:Thread",null]}'))


def test_a_zone_that_this_host_lacks_is_named():
    text = Detailed.of(b'"2025-01-01T00:00:00Z"', b'{"zone":["zoneinfo","Mars/Olympus"]}')
    with pytest.raises(Unstorable, match=r"Mars/Olympus.*install tzdata"):
        codec_for(datetime).decode(text)


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (list[Entity], [Debtor(id=1, owes=40)], "Debtor, which would come back as Entity without owes; declare Debtor"),
        (Session, session(_unannotated=Change()), "without _unannotated; annotate"),
        (Session, session(_unannotated=numpy.ones(2)), "without _unannotated; make that a list"),
        (datetime, datetime(2025, 1, 1, tzinfo=Seasonal()), "Seasonal.*astimezone"),
        (datetime, pandas.Timestamp("2025-01-01 00:00:00.000000001"), "nanoseconds; round"),
        (defaultdict[str, int], defaultdict(monotonic_ns), "factory.*plain dict"),
        (defaultdict[str, defaultdict[str, Change]], defaultdict(lambda: defaultdict(Change)), "factory.*plain dict"),
        (defaultdict[str, defaultdict[str, int]], defaultdict(partial(defaultdict, monotonic_ns)), "factory"),
        (list[int], having(Page([1]), next_token="t"), "Page, which would come back without next_token; use a data"),
        (Any, [having(Record(a=1), total=0)], "without total.*plain dict"),
        (str, having(Text("a"), sources=[Change()]), "without sources.*plain str"),
        (Any, re.compile("a", re.IGNORECASE), "lose its flags; declare it"),
        (Counter, Counter([pandas.Timestamp("2025-01-01")]), "Timestamp.*declare it"),
        (list[dict], [{"at": pandas.NaT}], "pandas.NaT has no JSON form; replace it with None"),
        (int | None, pandas.NA, "pandas.NA has no JSON form; replace it with None"),
        (Any, pandas.Index([1]), "tolist"),
        (Any, {"a": numpy.zeros(2)}, "tolist"),
        (Any, pandas.DataFrame(), "to_dict"),
        (Any, range(10**12), "start and stop"),
        (Tree, chain(400), "200 levels deep; flatten"),
        (Tree, chain(3, circular=True), "contains itself; replace"),
        (Any, [numpy.int8(1), chain(400)], "200 levels deep; flatten"),
        (Entity, Entity.model_construct(), "id.*correct it"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_refusal_is_short_and_names_the_way_out(annotation, value, words):
    with pytest.raises(Unstorable, match=words) as refusal:
        codec_for(annotation).encode(value)
    assert len(str(refusal.value)) <= 190


@pytest.mark.parametrize("annotation", [Any, Tree])
def test_an_argument_that_is_too_deep_or_circular_is_refused_by_that_cause(annotation):
    def climb(ctx, tree: annotation): ...

    deep, circular = {}, {}
    circular["children"] = [circular]
    for _ in range(400):
        deep = {"children": [deep]}
    for tree, cause in [(deep, "200 levels deep"), (circular, "contains itself")]:
        with pytest.raises(BadInput, match=cause):
            Definition(climb, "climb", "main", "").encode_call((tree,), {})
