"""Splits a call's arguments in two.

Plain data goes into the step id, so it must be equal on a replay. The data inside other objects may differ on a replay,
and is used only to tell apart calls whose plain data is equal.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from pydantic import BaseModel

from layby.workers.identity.canonical import Writer, canonical
from layby.workers.identity.object_data import (
    ObjectData,
    Part,
    Role,
    is_client,
    is_ignored,
    is_record,
    may_become_a_client,
)

_MAX_VALUES_OF_A_FUNCTION = 500
_SIMPLE = {str, int, float, bool, type(None)}


@dataclass(frozen=True)
class Arguments:
    texts: Sequence[str]
    """The canonical text, which goes into the step id, followed by alternatives.

    An earlier execution used one of the alternatives if an object has since opened or closed a connection.
    """
    parts: dict[str, Part] = field(default_factory=dict)
    """Digests of what the text leaves out, by attribute path."""
    unreadable: Sequence[Any] = ()
    """The objects whose data could not all be digested."""
    by_order: bool = False
    """Equal calls are told apart by their order alone, and not by the branch that makes them."""


def read_arguments(
    given: Any, version: int, *, by_order: bool = False, function: Callable[..., Any] | None = None
) -> Arguments:
    """`version` is the storage format under which the run began. Data that `function` is bound to is digested too."""
    writer = Writer()
    texts = [writer.text(given)]
    if version < 2:
        return Arguments(texts, by_order=True)
    if writer.mixed:
        writer = Writer(is_client)
        texts = list(dict.fromkeys([writer.text(given), *texts, Writer(may_become_a_client).text(given)]))
    objects, classes = _left_out(given, {id(each) for each in writer.left_out})
    if not objects and not classes and not _holds_data(function):
        return Arguments(texts, by_order=by_order)
    data = ObjectData(objects)
    parts = data.parts
    if classes:
        parts["classes"] = Part(hashlib.sha256("\n".join(classes).encode(errors="replace")).digest())
    if _holds_data(function):
        for path, part in ObjectData({"function": function}, _MAX_VALUES_OF_A_FUNCTION).parts.items():
            parts[path] = dataclasses.replace(part, role=max(part.role, Role.CONTEXT))
    return Arguments(texts, parts, data.unreadable, by_order and not parts)


def _left_out(given: Any, opaque: set[int]) -> tuple[dict[str, Any], list[str]]:
    """What the canonical text does not show: objects by their place in the arguments, and the classes of plain data.

    Classes stay out of the step id so that they can be renamed, and can gain fields. `opaque` has the objects' ids.
    """
    objects: dict[str, Any] = {}
    classes: list[str] = []
    seen: set[int] = set()
    stack = [("", given)]
    while stack:
        place, value = stack.pop()
        kind = type(value)
        if id(value) in opaque:
            if not is_ignored(value):
                objects[f"{place}#{len(objects)}" if place in objects else place] = value
            continue
        items: Iterable[tuple[Any, Any]] = ()
        if isinstance(value, dict):
            items = value.items()
            stack += [(f"{place}/key", key) for key in value if type(key) not in _SIMPLE]
        elif isinstance(value, list | tuple):
            items = enumerate(value)
        elif isinstance(value, set | frozenset):
            items = ((each, each) for each in value)
        elif isinstance(value, enum.Enum):
            items = [("value", value.value)]
        elif is_record(value) and not is_ignored(value):
            items, private = _fields(value)
            objects.update({f"{place}/{name}": each for name, each in private.items() if not is_ignored(each)})
            # The text omits fields that are at their defaults, and does not say which were set.
            simple = [each for _, each in items if type(each) in _SIMPLE]
            was_set = sorted(value.model_fields_set) if isinstance(value, BaseModel) else []
            classes.append(f"{place} {kind.__module__}.{kind.__qualname__} {simple} {was_set}")
        if isinstance(value, tuple | enum.Enum) and kind is not tuple:
            classes.append(f"{place} {kind.__module__}.{kind.__qualname__}")
        if id(value) not in seen:
            seen.add(id(value))
            stack += [
                (f"{place}/{key if type(key) is int else canonical(key)}", each)
                for key, each in items
                if type(each) not in _SIMPLE
            ]
    return dict(sorted(objects.items(), key=itemgetter(0))), sorted(classes)


def _fields(record: Any) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """The fields of a dataclass or a model, and its other attributes."""
    if isinstance(record, BaseModel):
        return list(record), record.__pydantic_private__ or {}
    fields = {each.name: getattr(record, each.name, None) for each in dataclasses.fields(record)}
    others = {name: each for name, each in getattr(record, "__dict__", {}).items() if name not in fields}
    return list(fields.items()), others


def _holds_data(function: Any) -> bool:
    if isinstance(function, types.FunctionType):
        return bool(function.__closure__ or (function.__defaults__ and "<locals>" in function.__qualname__))
    owner = getattr(function, "__self__", function)
    return owner is not None and not isinstance(owner, type | types.ModuleType)
