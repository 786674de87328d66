"""Writes a value as JSON that names its own types, for the parts of a value that no annotation describes.

A name is looked up among the classes that the caller gives. Stored data cannot import or call anything else.
"""

from __future__ import annotations

import base64
import importlib
import re
from collections import ChainMap, UserDict, UserList
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from types import MappingProxyType
from typing import Any
from uuid import UUID

from pydantic import AnyHttpUrl, AnyUrl, BaseModel, HttpUrl, TypeAdapter

from layby.checkpoints.values import containers, objects, zones
from layby.errors import Unstorable

SCALARS = frozenset([str, int, float, bool, type(None)])

# How to turn each class into simpler values, and how to build it from them.
_SIMPLE: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **{kind: (str, kind) for kind in (Decimal, Fraction, UUID, PosixPath, PurePosixPath, PureWindowsPath, complex)},
    **{
        kind: (str, kind) for kind in (IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network)
    },
    **{kind: (str, kind) for kind in (AnyUrl, AnyHttpUrl, HttpUrl)},
    re.Pattern: (lambda pattern: [pattern.pattern, pattern.flags], lambda parts: re.compile(*parts)),
    bytes: (lambda data: base64.b64encode(data).decode(), base64.b64decode),
    bytearray: (bytes, bytearray),
    date: (date.isoformat, date.fromisoformat),
    datetime: (
        lambda at: [at.isoformat(), zones.describe(at)],
        lambda at: zones.put_back(datetime.fromisoformat(at[0]), at[1]),
    ),
    time: (
        lambda at: [at.isoformat(), zones.describe(at)],
        lambda at: zones.put_back(time.fromisoformat(at[0]), at[1]),
    ),
    timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)),
    range: (lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    ChainMap: (lambda chain: chain.maps, lambda maps: ChainMap(*maps)),
    MappingProxyType: (dict, MappingProxyType),
    UserDict: (dict, UserDict),
    UserList: (list, UserList),
}
_SIMPLE_BY_NAME = {kind.__name__: build for kind, (_, build) in _SIMPLE.items()}


class Unnamed(Unstorable):
    """The value holds an object whose class is not among those given."""


class Classes:
    """The models, dataclasses, named tuples and enums that a value may hold."""

    def __init__(self, known: Mapping[str, type] | None = None, *, any_loaded: bool = False) -> None:
        """`any_loaded` is for mocks, which declare no type. It admits each class that the program has imported."""
        self.known = dict(known or {})
        self.any_loaded = any_loaded

    def name(self, kind: type) -> str:
        name = objects.name_of(kind)
        if self.any_loaded and _is_record(kind):
            self.known[name] = objects.unparametrized(kind)
        if name not in self.known or not _is_record(kind):
            raise Unnamed(f"holds a {kind.__name__}, which its declared type does not name; declare it")
        return name

    def find(self, name: str) -> Any:
        kind = self.known.get(name) or (objects.loaded_class(name) if self.any_loaded else None)
        if kind is None or not _is_record(kind):
            raise Unstorable(f"it holds a {name!r:.200}, which that type does not name")
        return kind


def dump(value: Any, classes: Classes, enclosing: frozenset[int] = frozenset()) -> Any:
    kind = type(value)
    if kind in SCALARS:
        return value
    if id(value) in enclosing:
        raise Unnamed("contains itself")
    inside = enclosing | {id(value)}
    if kind in _SIMPLE:
        return [kind.__name__, dump(_SIMPLE[kind][0](value), classes, inside)]
    if described := containers.describe(value):
        if isinstance(value, dict):
            return [
                described,
                [[dump(key, classes, inside), dump(part, classes, inside)] for key, part in value.items()],
            ]
        return [described, [dump(part, classes, inside) for part in value]]
    if is_numpy_scalar(kind):
        return ["numpy", [value.dtype.str, base64.b64encode(value.tobytes()).decode()]]
    if classes.any_loaded and not _is_record(kind):
        return ["by pydantic", [objects.name_of(kind), _by_pydantic(value)]]
    name = classes.name(kind)
    if isinstance(value, Enum | tuple):
        return [name, dump(value.value if isinstance(value, Enum) else list(value), classes, inside)]
    parts = [objects.fields(value), objects.attributes(value), sorted(getattr(value, "__pydantic_fields_set__", ()))]
    return [name, dump(parts, classes, inside)]


def load(data: Any, classes: Classes) -> Any:
    if not isinstance(data, list):
        return data
    tag, contents = data
    if isinstance(tag, list):
        if containers.BY_NAME[tag[0]] in containers.DICTS:
            return containers.make(tag, [(load(key, classes), load(part, classes)) for key, part in contents])
        return containers.make(tag, [load(part, classes) for part in contents])
    if tag == "numpy":
        return importlib.import_module("numpy").frombuffer(base64.b64decode(contents[1]), contents[0])[0]
    if tag == "by pydantic" and classes.any_loaded:
        return TypeAdapter(objects.loaded_class(contents[0])).validate_json(contents[1])
    if tag in _SIMPLE_BY_NAME:
        return _SIMPLE_BY_NAME[tag](load(contents, classes))
    kind, contents = classes.find(tag), load(contents, classes)
    if issubclass(kind, Enum | tuple):
        return kind(contents) if issubclass(kind, Enum) else kind._make(contents)
    fields, attributes, were_set = contents
    objects.assign(made := objects.build(kind, fields), attributes)
    return objects.mark_as_set(made, were_set) if isinstance(made, BaseModel) else made


def is_data(value: Any) -> bool:
    """Whether a value is a model, a dataclass or a standard value, and so not something like a client."""
    if containers.describe(value):
        return all(map(is_data, value.values() if isinstance(value, dict) else value))
    kind = type(value)
    return kind in SCALARS or kind in _SIMPLE or _is_record(kind) or is_numpy_scalar(kind)


def is_numpy_scalar(kind: type) -> bool:
    return kind.__module__ == "numpy" and any(base.__name__ == "generic" for base in kind.__mro__)


def _by_pydantic(value: Any) -> str:
    """The JSON of a value of any other class that pydantic knows, such as a URL."""
    with suppress(Exception):
        adapter: TypeAdapter[Any] = TypeAdapter(objects.loaded_class(objects.name_of(type(value))))
        if adapter.validate_json(text := adapter.dump_json(value)) == value:
            return text.decode()
    raise Unnamed(f"holds a {type(value).__name__}, which a mock cannot return; give its type with Step(returns=...)")


def _is_record(kind: type) -> bool:
    return issubclass(kind, Enum) or containers.is_named_tuple(kind) or objects.declared_fields(kind) is not None
