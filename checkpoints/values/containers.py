"""Describes a standard collection as JSON, and builds one from that description."""

from __future__ import annotations

import collections
import copy
import functools
import inspect
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from layby.checkpoints.values import sets

SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)
DICTS = (dict, OrderedDict, defaultdict, Counter)
BY_NAME: dict[str, Any] = {kind.__name__: kind for kind in (*SEQUENCES, *SETS, *DICTS)}
_FACTORIES: dict[str, Any] = BY_NAME | {kind.__name__: kind for kind in (int, float, str, bool, bytes)}


def describe(value: Any) -> list[Any] | None:
    """A standard collection's name, with a deque's length or a defaultdict's factory. None for any other value."""
    kind = sets.plain_type(value)
    if BY_NAME.get(kind.__name__) is not kind:
        return None
    if kind is deque:
        return ["deque", value.maxlen]
    if kind is defaultdict:
        factory = _describe_factory(value.default_factory)
        return None if factory is None and value.default_factory else ["defaultdict", factory]
    return [kind.__name__]


def make(described: list[Any], contents: Iterable[Any]) -> Any:
    """Build the collection that `describe` described. For a dict, `contents` are pairs."""
    kind = BY_NAME[described[0]]
    if kind is deque:
        return deque(contents, described[1])
    if kind is defaultdict:
        return defaultdict(_factory(described[1]), contents)
    if kind in SETS:
        return sets.ordered(kind, contents)
    return kind(dict(contents) if kind in DICTS else contents)


def refilled(value: Any, contents: Iterable[Any]) -> Any:
    """A collection like `value` with other contents."""
    if isinstance(value, dict):
        made = copy.copy(value)
        made.clear()
        for key, part in contents:
            made[key] = part
        return made
    if is_named_tuple(type(value)):
        return value._make(contents)
    base = next(kind.__name__ for kind in SEQUENCES + SETS if isinstance(value, kind))
    return make([base, getattr(value, "maxlen", None)], contents)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_make")


def _describe_factory(factory: Any) -> Any:
    if isinstance(factory, type):
        return next((name for name, kind in _FACTORIES.items() if kind is factory), None)
    # A function that refers to nothing but these classes gives the same value each time, and is safe to call.
    constant = inspect.isfunction(factory) and _uses_only_collections(factory)
    if not constant and not (isinstance(factory, functools.partial) and factory.func in (defaultdict, copy.deepcopy)):
        return None
    default = factory()
    if _is_json(default):
        return {"value": default}
    return {"empty": described} if (described := describe(default)) and not default else None


def _uses_only_collections(function: Any) -> bool:
    used = [cell.cell_contents for cell in function.__closure__ or ()]
    used += [function.__globals__.get(name) for name in function.__code__.co_names if name not in _FACTORIES]
    return all(any(each is safe for safe in (collections, *_FACTORIES.values())) for each in used)


def _factory(described: Any) -> Callable[[], Any] | None:
    if not isinstance(described, dict):
        return _FACTORIES.get(described)
    return functools.partial(
        copy.deepcopy, described["value"] if "value" in described else make(described["empty"], ())
    )


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(part) for key, part in value.items())
    return all(map(_is_json, value)) if type(value) is list else type(value) in (str, int, float, bool, type(None))
