"""Finds values that would lose data on being written as JSON and read back. The codec refuses them.

A model that comes back as a dict, or a datetime as its text, has lost nothing. Bytes that come back
as base64, keys that merge, and a class that comes back as another class are losses.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr

from layby.checkpoints.values import objects
from layby.checkpoints.values.containers import SEQUENCES, SETS, describe
from layby.checkpoints.values.tagged import SCALARS, is_data

MAX_DEPTH = 200
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep; flatten it"
CIRCULAR = "it contains itself; replace the reference back with an id"

_BYTES = (bytes, bytearray)
_BASES = (str, int, float, Decimal, date, time, timedelta, dict, *_BYTES, *SEQUENCES, *SETS)
_SECRETS = (Secret, SecretStr, SecretBytes)
_NANOSECONDS = ("nanosecond", "nanoseconds")
_DECLARE = "declare the type in an annotation or with Step(returns=...)"


def walk(value: Any) -> list[Any]:
    """The value and each of its parts."""
    found, seen = [value], set()
    for part in found:
        if type(part) not in SCALARS and id(part) not in seen:
            seen.add(id(part))
            found += _parts(part)
    return found


def types_in(value: Any) -> set[type]:
    return set(map(type, walk(value)))


def is_read_once(kind: type) -> bool:
    """Whether this is a generator, a file or a stream. Storing one would use it up, and might never end."""
    return issubclass(kind, Iterator | AsyncIterator)


def bad_nesting(value: Any) -> str:
    """Why the value is too deep to store, or "" if it is not."""
    path, pending, checked = [id(value)], [iter(_parts(value))], set()
    while pending:
        for part in pending[-1]:
            if id(part) in path:
                return CIRCULAR
            if id(part) not in checked and (inner := _parts(part)):
                path.append(id(part))
                pending.append(iter(inner))
                break
        else:
            checked.add(path.pop())
            pending.pop()
        if len(path) > MAX_DEPTH:
            return TOO_DEEP
    return ""


def loss(before: Any, after: Any) -> str:
    """What is wrong with `before` coming back as `after`, not counting their parts; "" if nothing is."""
    was, now = type(before).__name__, type(after).__name__
    if isinstance(before, _SECRETS):
        revealed = before.get_secret_value()
        if before != after and revealed not in (after, str(after).encode()):
            return "holds a pydantic secret, which would be stored as stars; use get_secret_value(), or exclude it"
    elif isinstance(before, _BYTES) and not isinstance(after, _BYTES):
        return f"holds bytes where text could also stand, so they would come back as text; {_DECLARE}"
    elif isinstance(before, str) and isinstance(after, _BYTES):
        return "holds text where bytes could also stand, so it would come back as bytes; declare only one of the two"
    elif isinstance(before, float) and not math.isfinite(before) and after is None:
        return f"holds {before}, which would come back as None; {_DECLARE}"
    elif isinstance(after, datetime | timedelta) and any(getattr(before, name, 0) for name in _NANOSECONDS):
        return f"holds a {was} that would lose its nanoseconds; round it to microseconds"
    elif isinstance(before, defaultdict) and isinstance(after, defaultdict) and _loses_default(before, after):
        return "holds a defaultdict whose factory cannot be stored; use a class such as list, or a plain dict"
    elif isinstance(before, Mapping) and isinstance(after, Mapping) and len(after) < len(before):
        return "holds a dict that would lose keys, because they are the same as text or are not declared; declare them"
    elif isinstance(before, SETS) and isinstance(after, SETS) and len(after) < len(before):
        return "holds a set that would lose members, because they are the same in JSON; use a list"
    elif isinstance(before, Enum) and isinstance(after, Enum) and before is not after:
        return f"holds a member of {was} that would come back as one of {now}; declare only one of the two"
    elif lost := _lost_attributes(before, after):
        return (
            f"holds {was:.30}, which would come back without {', '.join(lost):.40}; use a dataclass, or a plain {now}"
        )
    elif type(before) is not type(after) and None not in (objects.fields(before), objects.fields(after)):
        old, new = objects.unparametrized(type(before)), objects.unparametrized(type(after))
        if not issubclass(old, new) and not issubclass(new, old):
            return f"holds {was}, which would come back as {now}; give each a Literal field that tells them apart"
    return ""


def dropped_fields(before: Any, after: Any, names: Collection[str]) -> str:
    was, now = type(before).__name__, type(after).__name__
    return f"holds {was}, which would come back as {now} without {', '.join(sorted(names)[:5]):.60}; declare {was}"


def has_default(value: Any, name: str) -> bool:
    """Whether a field holds the plain default of its class, and so no data of its own."""
    field = getattr(value, "__pydantic_fields__", {}).get(name) or getattr(value, "__dataclass_fields__", {}).get(name)
    if field is None:
        return False
    factory = field.default_factory
    default = factory() if factory in (list, dict, set) else field.default
    return default is not dataclasses.MISSING and is_equal(getattr(value, name, None), default)


def is_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except Exception:
        # Arrays and data frames do not compare as a whole.
        return False


def _loses_default(before: defaultdict[Any, Any], after: defaultdict[Any, Any]) -> bool:
    old, new = before.default_factory, after.default_factory
    if old is new or describe(before):
        return False
    if not (old and new):
        return True
    # Two empty defaultdicts are equal whatever their own factories are.
    one, other = old(), new()
    return not is_equal(one, other) or (isinstance(one, defaultdict) and _loses_inner_default(one, other))


def _loses_inner_default(one: defaultdict[Any, Any], other: Any) -> bool:
    if not isinstance(other, defaultdict):
        return True
    return one.default_factory is not other.default_factory and describe(one) != describe(other)


def _lost_attributes(before: Any, after: Any) -> list[str]:
    """The public attributes that hold data in a subclass of a standard type, such as a list with a `next_token`."""
    kind = type(before)
    if kind in _BASES or not isinstance(before, _BASES) or isinstance(before, Enum):
        return []
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    return [
        name
        for name in (*getattr(before, "__dict__", ()), *slots)
        # Some dicts offer each of their keys as an attribute too.
        if not (isinstance(before, dict) and name in before)
        and not name.startswith("_")
        and not hasattr(after, name)
        and not isinstance(getattr(kind, name, None), functools.cached_property)
        and (part := getattr(before, name, None)) is not None
        and part is not False
        and is_data(part)
    ]


def _parts(value: Any) -> Collection[Any]:
    if isinstance(value, SEQUENCES + SETS):
        return value
    if isinstance(value, dict):
        return [*value, *value.values()]
    return (objects.fields(value) or {}).values()
