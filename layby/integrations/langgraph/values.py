"""A graph's values as JSON. They come without annotations, so each object is tagged with its class's name.

A tag is only ever looked up among the classes that the program has listed: a record cannot import or call anything.
The last release reads only `$type` and `value`, so whatever else a value needs is kept in other keys beside them.
"""

from __future__ import annotations

import base64
import dataclasses
import datetime
import decimal
import enum
import json
import math
import pathlib
import typing
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from langchain_core import messages
from langchain_core.documents import Document
from langgraph.types import Command, Interrupt, Overwrite, Send, TimeoutPolicy
from pydantic import BaseModel

from layby.checkpoints.names import quoted
from layby.checkpoints.values import containers, fidelity, objects, sets, tagged, zones
from layby.checkpoints.values.codec import codec_for, details_of, with_details
from layby.errors import Unstorable

_TAG = "$type"
_STANDARD = "$standard"
_NUMPY = "$numpy"
_COLLECTIONS = (tuple, set, frozenset)
_SCALARS = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)
_MESSAGES = [getattr(messages, name) for name in messages.__all__ if name.endswith(("Message", "MessageChunk"))]
_FRAMEWORK = (Command, Document, Interrupt, Overwrite, Send, TimeoutPolicy)


class Values:
    def __init__(self, annotations: Iterable[Any] = ()) -> None:
        built_in = (dict, float, bytes, pathlib.PosixPath, *_COLLECTIONS, *_SCALARS, *_FRAMEWORK, *_MESSAGES)
        self._classes: dict[str, type] = {kind.__name__: kind for kind in built_in if isinstance(kind, type)}
        self._tags = {kind: tag for tag, kind in self._classes.items()}
        seen: set[type] = set()
        for annotation in annotations:
            self._register(annotation, seen)

    def dump(self, value: Any) -> Any:
        try:
            return self._dump(value)
        except RecursionError:
            raise Unstorable("it contains itself, or is nested too deeply") from None

    def _dump(self, value: Any) -> Any:
        kind = sets.plain_type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self._dump(item) for item in value]
        if kind is dict and _TAG not in value and all(type(key) is str for key in value):
            return {key: self._dump(item) for key, item in value.items()}
        if kind in self._tags:
            data = {_TAG: self._tags[kind], "value": self._contents(value)}
            return data | self._extra_keys(value, data)
        if described := containers.describe(value):
            contents = list(value.items() if isinstance(value, dict) else value)
            return {_TAG: _STANDARD, "as": described, "value": self._dump(contents)}
        if tagged.is_numpy_scalar(kind):
            return {_TAG: _NUMPY, "value": tagged.dump(value, tagged.Classes())}
        # LangChain hands out a message's text as a subclass of str.
        if isinstance(value, str) and kind.__module__.startswith("langchain_core."):
            return str.__str__(value)
        raise Unstorable(
            f"it holds a {kind.__name__}. Use plain data, or a pydantic model, dataclass or enum that is "
            "named in the graph's state or in types="
        )

    def load(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.load(item) for item in data]
        if not isinstance(data, dict):
            return data
        if _TAG not in data:
            return {key: self.load(item) for key, item in data.items()}
        if data[_TAG] == _STANDARD:
            return containers.make(data["as"], self.load(data["value"]))
        if data[_TAG] == _NUMPY:
            return tagged.load(data["value"], tagged.Classes())
        if data[_TAG] not in self._classes:
            raise Unstorable(f"it holds a {quoted(data[_TAG])}, which is neither in the graph's state nor in types=")
        contents = self.load(data["value"])
        try:
            value = _build(self._classes[data[_TAG]], contents)
        except (TypeError, ValueError):
            # Not the cause's text, which quotes users' data.
            raise Unstorable(f"it holds a {data[_TAG]} that does not fit that class") from None
        if "zone" in data:
            return zones.put_back(value, data["zone"])
        objects.assign(value, self.load(data.get("fields", {})))
        return with_details(value, data.get("details", {}), self._tags)

    def _extra_keys(self, value: Any, data: dict[str, Any]) -> dict[str, Any]:
        """The keys to store beside `value` for whatever loading `data` alone would lose, such as a time zone."""
        try:
            if isinstance(value, datetime.datetime | datetime.time):
                return {"zone": zone} if (zone := zones.describe(value)) else {}
            if (fields := objects.fields(value)) is None:
                return {}
            # Reading runs the validators and `__post_init__` again, and those may change a field.
            read_back = self.load(data)
            changed: dict[str, Any] = {}
            for name, now in (objects.fields(read_back) or {}).items():
                if name in fields and not self._is_same(fields[name], now):
                    changed |= self._field(name, fields[name])
            objects.assign(read_back, self.load(changed))
            extra = {"fields": changed, "details": details_of(value, read_back, self._tags)}
        except Unstorable as problem:
            raise Unstorable(f"it {str(problem).removeprefix('it ')}") from None
        return {key: found for key, found in extra.items() if found}

    def _is_same(self, before: Any, after: Any) -> bool:
        with suppress(Unstorable):
            return fidelity.is_equal(before, after) and not details_of(before, after, self._tags)
        return False

    def _field(self, name: str, value: Any) -> dict[str, Any]:
        try:
            return {name: self._dump(value)}
        except Unstorable:
            # A field that the constructor does not take may be a client or a lock, which the class makes itself.
            if objects.fields(value) is not None or containers.describe(value) or isinstance(value, enum.Enum):
                raise
            return {}

    def _contents(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return self._dump(value.value)
        if isinstance(value, BaseModel):
            return self._dump(dict(value))
        if dataclasses.is_dataclass(value):
            return self._dump({each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init})
        if isinstance(value, Send):
            return self._dump({"node": value.node, "arg": value.arg, "timeout": value.timeout})
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        if isinstance(value, _SCALARS):
            return json.loads(codec_for(type(value)).encode(value)[0])
        if isinstance(value, dict):
            return self._dump([[key, item] for key, item in value.items()])
        return self._dump(list(value)) if isinstance(value, _COLLECTIONS) else str(value)

    def _register(self, annotation: Any, seen: set[type]) -> None:
        """Accept the models, dataclasses and enums that an annotation names, at any depth."""
        for argument in typing.get_args(annotation):
            self._register(argument, seen)
        if not isinstance(annotation, type) or annotation in seen or annotation in self._tags:
            return
        seen.add(annotation)
        if issubclass(annotation, BaseModel | enum.Enum) or dataclasses.is_dataclass(annotation):
            # Without the module where that is enough, so that moving a class blocks no run.
            name = annotation.__qualname__
            tag = f"{annotation.__module__}.{name}" if name in self._classes else name
            self._classes[tag], self._tags[annotation] = annotation, tag
        for inner in _field_types(annotation):
            self._register(inner, seen)


def _field_types(kind: type) -> list[Any]:
    if issubclass(kind, BaseModel):
        return [field.annotation for field in kind.model_fields.values()]
    with suppress(NameError, TypeError):
        return list(typing.get_type_hints(kind).values())
    return []


def _build(kind: Any, contents: Any) -> Any:
    if issubclass(kind, BaseModel):
        fields = contents["root"] if kind.__pydantic_root_model__ else contents
        return kind.model_validate(fields, by_name=True, by_alias=False)
    if kind is Send or hasattr(kind, "__dataclass_fields__"):
        return kind(**contents)
    if kind is bytes:
        return base64.b64decode(contents)
    if kind in containers.SETS:
        return sets.ordered(kind, contents)
    if kind in _SCALARS:
        return codec_for(kind).decode(json.dumps(contents).encode())
    return kind(contents)
