"""The text that stands for a call's arguments in its step id. Ids are stored, so this text may never change."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import hashlib
import json
import math
import uuid
from collections.abc import Callable
from json.encoder import encode_basestring_ascii
from operator import itemgetter
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel

from layby.errors import BadInput

MAX_DEPTH = 600

_OPAQUE = '["opaque"]'
_WRITTEN_WITH_STR = (datetime.timedelta, decimal.Decimal, uuid.UUID, PurePath, AnyUrl, range)


class Named:
    """An object, such as a lease, of which only the name goes into a step id."""

    name: str


def canonical(value: Any) -> str:
    """JSON that is equal for equal plain data, dataclasses and models in any process. Other objects are left out."""
    return Writer().text(value)


def is_data(value: Any) -> bool:
    return canonical(value) != _OPAQUE


class Writer:
    """Writes one value. With `is_client`, a dataclass or a model that holds a client is left out whole."""

    def __init__(self, is_client: Callable[[Any], bool] | None = None) -> None:
        self.left_out: list[Any] = []
        self.mixed = False
        """Some dataclass or model holds an object that is left out."""
        self._is_client = is_client
        self._enclosing: set[int] = set()
        self._held: list[Any] = []

    def text(self, value: Any) -> str:
        # Comprehensions would add a stack frame for each level, and deep data would reach the recursion limit.
        while isinstance(value, enum.Enum):
            value = value.value
        if (text := scalar(value)) is not None:
            return text
        if id(value) in self._enclosing:
            return _OPAQUE
        if len(self._enclosing) > MAX_DEPTH:
            raise BadInput(
                f"An argument is nested more than {MAX_DEPTH} levels deep. Identify the call with Step(name, key=...)."
            )
        self._enclosing.add(id(value))
        try:
            if isinstance(value, list | tuple | set | frozenset):
                items = []
                for item in value:
                    items.append(self.text(item))
                ordered = isinstance(value, list | tuple)
                return _tagged("list", items) if ordered else _tagged("set", sorted(items))
            pairs = list(value.items()) if isinstance(value, dict) else _fields(value)
            if pairs is None:
                self.left_out.append(value)
                self._held.append(value)
                return _OPAQUE
            before, texts = (len(self.left_out), len(self._held)), []
            for key, item in pairs:
                texts.append((self.text(key), self.text(item)))
            if not isinstance(value, dict) and self._leaves_out(value, *before):
                return _OPAQUE
            return _tagged("map", [f"[{key},{item}]" for key, item in sorted(texts, key=itemgetter(0))])
        finally:
            self._enclosing.discard(id(value))

    def _leaves_out(self, holder: Any, left_out: int, held: int) -> bool:
        """Whether to leave out a whole dataclass or model. The numbers are the lists' lengths before its fields."""
        objects = self._held[held:] + _private_objects(holder)
        # Only the innermost dataclass or model that holds a client is left out. An outer one keeps its other fields.
        del self._held[held:]
        if not objects:
            return False
        self.mixed = True
        if self._is_client is None or not any(map(self._is_client, objects)):
            return False
        self.left_out[left_out:] = [holder]
        return True


def scalar(value: Any) -> str | None:
    """The text of a value that holds no other values, such as a number or a date. None for anything else."""
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if type(value) is int:
        return str(value)
    if type(value) in (list, dict, tuple):
        return None
    if value is None or isinstance(value, int):
        return json.dumps(value)
    if isinstance(value, float):
        return json.dumps(int(value) if math.isfinite(value) and value.is_integer() else value)
    if isinstance(value, bytes | bytearray | memoryview):
        whole = value.tobytes() if isinstance(value, memoryview) else value
        return f'["bytes","{hashlib.sha256(whole).hexdigest()}"]'
    if isinstance(value, datetime.date | datetime.time):
        return encode_basestring_ascii(value.isoformat())
    if isinstance(value, _WRITTEN_WITH_STR):
        return encode_basestring_ascii(str(value))
    return f'["named",{encode_basestring_ascii(value.name)}]' if isinstance(value, Named) else None


def _tagged(tag: str, items: list[str]) -> str:
    return ",".join([f'["{tag}"', *items]) + "]"


def _fields(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return [(name, item) for name, item in value if name not in fields or _differs(item, fields[name].default)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        held = [(field, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
        return [(field.name, item) for field, item in held if _differs(item, field.default)]
    return None


def _private_objects(holder: Any) -> list[Any]:
    """The objects in the private attributes of a model or a dataclass, where a client is often kept."""
    if isinstance(holder, BaseModel):
        private = list((holder.__pydantic_private__ or {}).values())
    else:
        private = [
            item for name, item in getattr(holder, "__dict__", {}).items() if name not in holder.__dataclass_fields__
        ]
    return [item for item in private if not isinstance(item, list | tuple | dict | set) and scalar(item) is None]


def _differs(item: Any, default: Any) -> bool:
    """Fields at their default are left out, so that adding one to a model changes no step's id."""
    empty = isinstance(default, list | dict | tuple) and not default
    simple = default is None or isinstance(default, str | int | float | enum.Enum) or empty
    return not (simple and type(item) is type(default) and item == default)
