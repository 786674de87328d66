"""Which step a call is. Pure. Step ids are stored, so the digest of a given call may never change."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import hashlib
import hmac
import json
import math
import uuid
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel

scope: ContextVar[tuple[str, ...]] = ContextVar("layby_scope", default=())

_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_OPAQUE = ["opaque"]
_SPELLED = (datetime.timedelta, decimal.Decimal, uuid.UUID, PurePath, AnyUrl, range)


class Named:
    """Stands in a digest as its name, whatever it holds."""

    name: str


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    position: str
    """The same for the call at the same place in the agent, whatever its arguments."""


class Identities:
    def __init__(self, salt: bytes) -> None:
        # Not hmac.digest, which lets go of the interpreter's lock and then has to queue for it.
        self._keyed = hmac.new(salt, digestmod="sha256")
        self._seen: Counter[bytes] = Counter()

    def next(self, kind: str, name: str, arguments: str) -> Call:
        place = json.dumps([scope.get(), kind, name])
        return Call(self._occurrence(f"{place}\n{arguments}"), name, self._occurrence(place))

    def _occurrence(self, text: str) -> str:
        keyed = self._keyed.copy()
        keyed.update(text.encode())
        digest = keyed.digest()
        self._seen[digest] += 1
        return hashlib.sha256(b"%s%d" % (digest, self._seen[digest])).hexdigest()[:16]


def canonical(value: Any) -> str:
    """Text that is equal for equal data in any process. What is not data, such as a client, counts as nothing."""
    return _compact(_data(value, set()))


def is_data(value: Any) -> bool:
    return _data(value, set()) is not _OPAQUE


def _data(value: Any, enclosing: set[int]) -> Any:
    if isinstance(value, enum.Enum):
        return _data(value.value, enclosing)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(value) if math.isfinite(value) and value.is_integer() else value
    if isinstance(value, bytes | bytearray | memoryview):
        return ["bytes", hashlib.sha256(value).hexdigest()]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, _SPELLED):
        return str(value)
    if isinstance(value, Named):
        return ["named", value.name]
    if id(value) in enclosing:
        return _OPAQUE
    enclosing.add(id(value))
    try:
        return _collection(value, enclosing)
    finally:
        enclosing.discard(id(value))


def _collection(value: Any, enclosing: set[int]) -> Any:
    if isinstance(value, list | tuple):
        return ["list", *[_data(item, enclosing) for item in value]]
    if isinstance(value, set | frozenset):
        return ["set", *sorted([_data(item, enclosing) for item in value], key=json.dumps)]
    if isinstance(value, dict):
        pairs = list(value.items())
    elif isinstance(value, BaseModel):
        fields = type(value).model_fields
        pairs = [(name, item) for name, item in value if name not in fields or _differs(item, fields[name].default)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        defaults = {field.name: field.default for field in dataclasses.fields(value)}
        held = [(name, getattr(value, name, None)) for name in defaults]
        pairs = [(name, item) for name, item in held if _differs(item, defaults[name])]
    else:
        return _OPAQUE
    entries = [[_data(key, enclosing), _data(item, enclosing)] for key, item in pairs]
    return ["map", *sorted(entries, key=lambda entry: json.dumps(entry[0]))]


def _differs(item: Any, default: Any) -> bool:
    """Fields at their default are left out, so that adding one to a model changes no step's id."""
    simple = default is None or isinstance(default, str | int | float | enum.Enum) or default in ([], {}, ())
    return not (simple and type(item) is type(default) and item == default)
