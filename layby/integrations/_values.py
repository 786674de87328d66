"""Values that come without annotations, as JSON. Each object is tagged with its class's name.

A tag is only ever looked up among the classes that the program has listed: a record cannot import or call anything.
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

from pydantic import BaseModel

from layby.checkpoints.codec import codec_for
from layby.checkpoints.names import quoted
from layby.errors import Unstorable

_TAG = "$type"
_COLLECTIONS = (tuple, set, frozenset)
_SCALARS = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)
SCALARS = (float, bytes, pathlib.PosixPath, *_SCALARS)


class Values:
    def __init__(self, annotations: Iterable[Any] = (), known: Iterable[Any] = ()) -> None:
        built_in = (dict, *_COLLECTIONS, *SCALARS, *known)
        self._classes: dict[str, type] = {kind.__name__: kind for kind in built_in if isinstance(kind, type)}
        self._tags = {kind: tag for tag, kind in self._classes.items()}
        seen: set[type] = set()
        for annotation in annotations:
            self._learn(annotation, seen)

    def dump(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.dump(item) for item in value]
        if kind is dict and _TAG not in value and all(type(key) is str for key in value):
            return {key: self.dump(item) for key, item in value.items()}
        if kind in self._tags:
            return {_TAG: self._tags[kind], "value": self._contents(value)}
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
        if data[_TAG] not in self._classes:
            raise Unstorable(f"it holds a {quoted(data[_TAG])}, which is neither in the graph's state nor in types=")
        contents = self.load(data["value"])
        try:
            return self._build(self._classes[data[_TAG]], contents)
        except (TypeError, ValueError):
            # Not the cause's text, which quotes users' data.
            raise Unstorable(f"it holds a {data[_TAG]} that does not fit that class") from None

    def _contents(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return self.dump(value.value)
        if isinstance(value, BaseModel):
            return self.dump(dict(value))
        if dataclasses.is_dataclass(value):
            return self.dump({each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init})
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        if isinstance(value, _SCALARS):
            return json.loads(codec_for(type(value)).encode(value)[0])
        if isinstance(value, dict):
            return self.dump([[key, item] for key, item in value.items()])
        return self.dump(list(value)) if isinstance(value, _COLLECTIONS) else str(value)

    def _build(self, kind: Any, contents: Any) -> Any:
        if issubclass(kind, BaseModel):
            fields = contents["root"] if kind.__pydantic_root_model__ else contents
            return kind.model_validate(fields, by_name=True, by_alias=False)
        if hasattr(kind, "__dataclass_fields__"):
            return kind(**contents)
        if kind is bytes:
            return base64.b64decode(contents)
        if kind in _SCALARS:
            return codec_for(kind).decode(json.dumps(contents).encode())
        return kind(contents)

    def _learn(self, annotation: Any, seen: set[type]) -> None:
        """Accept the models, dataclasses and enums that an annotation names, at any depth."""
        for argument in typing.get_args(annotation):
            self._learn(argument, seen)
        if not isinstance(annotation, type) or annotation in seen or annotation in self._tags:
            return
        seen.add(annotation)
        if issubclass(annotation, BaseModel | enum.Enum) or dataclasses.is_dataclass(annotation):
            # Without the module where that is enough, so that moving a class blocks no run.
            name = annotation.__qualname__
            tag = f"{annotation.__module__}.{name}" if name in self._classes else name
            self._classes[tag], self._tags[annotation] = annotation, tag
        for inner in _field_types(annotation):
            self._learn(inner, seen)


def _field_types(kind: type) -> list[Any]:
    if issubclass(kind, BaseModel):
        return [field.annotation for field in kind.model_fields.values()]
    with suppress(NameError, TypeError):
        return list(typing.get_type_hints(kind).values())
    return []
