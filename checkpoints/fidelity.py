"""Finds what a trip through JSON would do to a value, beyond giving it a plainer form.

A model that comes back as a dict, or a datetime as its text, has lost nothing. Bytes that come back
as base64, keys that merge, and one class that comes back as another have.
"""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr

_SCALARS = frozenset([str, int, float, bool, bytes, type(None)])
_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)
_BYTES = (bytes, bytearray)
_SECRETS = (Secret, SecretStr, SecretBytes)
_DECLARE = "declare the type in an annotation or with Step(returns=...)"


def find_iterator(value: Any) -> Iterator[Any] | None:
    """Writing a generator or a file out would use it up, and might never end."""
    pending, seen = [value], set()
    while pending:
        part = pending.pop()
        if type(part) in _SCALARS or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, Iterator):
            return part
        if isinstance(part, _SEQUENCES + _SETS):
            pending += part
        elif (fields := part if isinstance(part, dict) else _fields(part)) is not None:
            pending += fields.values()
    return None


def differences(value: Any, decoded: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of `value` beside what it became, outermost first. Nothing if the two are equal."""
    with suppress(Exception):
        if value == decoded:
            return
    pending = [(value, decoded)]
    while pending:
        before, after = pending.pop()
        if type(before) in _SCALARS and before == after:
            continue
        yield before, after
        pending += _paired_parts(before, after)


def loss(before: Any, after: Any) -> str:
    """What is wrong with `before` coming back as `after`, not counting their parts; "" if nothing is."""
    was, now = type(before).__name__, type(after).__name__
    if isinstance(before, _SECRETS):
        revealed = before.get_secret_value()
        if before != after and revealed not in (after, str(after).encode()):
            return "holds a pydantic secret, which would be stored as stars"
    elif isinstance(before, _BYTES) and not isinstance(after, _BYTES):
        return f"holds bytes where text could also stand, so they would come back as text; {_DECLARE}"
    elif isinstance(before, str) and isinstance(after, _BYTES):
        return "holds text where bytes could also stand, so it would come back as bytes; declare only one of the two"
    elif isinstance(before, float) and not math.isfinite(before) and after is None:
        return f"holds {before}, which would come back as None; {_DECLARE}"
    elif isinstance(before, Mapping) and isinstance(after, Mapping) and len(after) < len(before):
        return "holds a dict that would lose keys, because they are the same as text or are not declared"
    elif isinstance(before, _SETS) and isinstance(after, _SETS) and len(after) < len(before):
        return "holds a set that would lose members, because they are the same in JSON"
    elif isinstance(before, Enum) and isinstance(after, Enum) and before is not after:
        return f"holds a member of {was} that would come back as one of {now}"
    elif (old := _fields(before)) is not None and (new := _fields(after)) is not None:
        if not isinstance(before, type(after)) and not isinstance(after, type(before)):
            return f"holds {was}, which would come back as {now}; give each a Literal field that tells them apart"
        if dropped := sorted(old.keys() - new.keys()):
            return f"holds {was}, which would come back as {now} without {', '.join(dropped[:5])}; declare {was}"
    return ""


def was_altered(before: Any, after: Any) -> bool:
    """Whether a part kept its form but not its content."""
    if type(before) is not type(after) or _fields(before) is not None:
        return False
    if isinstance(before, (*_SEQUENCES, dict)):
        return len(before) != len(after)
    # NaN differs even from itself.
    return bool(before != after and before == before)


def _paired_parts(before: Any, after: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(before, Enum) and not isinstance(after, Enum):
        return [(before.value, after)]
    if isinstance(before, RootModel) and not isinstance(after, RootModel):
        return [(before.root, after)]
    if isinstance(before, _SETS) and isinstance(after, _SETS):
        return zip(before - after, after - before, strict=False)
    if isinstance(before, _SEQUENCES + _SETS) and isinstance(after, _SEQUENCES):
        return zip(before, after, strict=False)
    old, new = (part if isinstance(part, Mapping) else _fields(part) for part in (before, after))
    if old is None or new is None:
        return []
    pairs = [(part, new[key]) for key, part in old.items() if key in new]
    if isinstance(before, Mapping):
        # Keys that changed their form have kept their order.
        renamed = zip((key for key in old if key not in new), (key for key in new if key not in old), strict=False)
        for old_key, new_key in renamed:
            pairs += [(old_key, new_key), (old[old_key], new[new_key])]
    return pairs


def _fields(value: Any) -> dict[str, Any] | None:
    """What a model or a dataclass stores, by name."""
    if isinstance(value, BaseModel):
        found = {name: getattr(value, name, None) for name in type(value).model_fields} | (value.model_extra or {})
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        found = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return None
    declared = getattr(type(value), "__pydantic_fields__", {})
    return {name: part for name, part in found.items() if name not in declared or not declared[name].exclude}
