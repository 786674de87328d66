"""Digests of the data in objects that a step id leaves out: arrays, data frames, ordinary objects and clients.

Such data may differ on a replay for good reasons, such as a token or a cache. So it is digested attribute by attribute,
and is used only to tell calls apart. This imports no library, and evaluates no property of an object.
"""

from __future__ import annotations

import copyreg
import enum
import hashlib
import io
import itertools
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from layby.workers.identity.canonical import canonical, scalar

MAX_VALUES = 50_000
_MAX_VALUES_OF_A_CLIENT = 1_000
_MAX_PARTS = 32

# Objects of these packages, such as locks and sockets, hold no data. Whatever holds one is a client.
_RUNTIME_PACKAGES = {
    *("_thread", "threading", "multiprocessing", "concurrent", "subprocess", "asyncio", "_asyncio", "queue", "_queue"),
    *("socket", "_socket", "ssl", "_ssl", "select", "selectors", "_contextvars"),
}
_IGNORED = {"layby", "logging", "weakref", "typing"}
_PLAIN = {str, int, float, bool, type(None)}
_CLOSERS = ("close", "aclose", "__aenter__")

Contents = Iterable[tuple[str, Any]]
"""The values in an object. One with a name gets a digest of its own."""


class ObjectData:
    def __init__(self, objects: Sequence[Any], max_values: int = MAX_VALUES) -> None:
        self._objects = objects
        self._parts: dict[str, Any] = {}
        self._clients: set[int] = set()
        self._unread: set[int] = set()
        self._read(max_values)

    @property
    def digests(self) -> dict[str, bytes]:
        """One digest for each attribute, by its path."""
        return {path: part.digest() for path, part in self._parts.items()}

    @property
    def unreadable(self) -> list[Any]:
        """The objects, other than clients, that hold something which could not be digested."""
        return [self._objects[root] for root in sorted(self._unread - self._clients)]

    @property
    def only_data(self) -> bool:
        return not self._clients and not self._unread

    def _read(self, max_values: int) -> None:
        # Breadth first, so that the limits cut off only what lies deepest.
        queue = deque((root, self._path("", str(root)), each, False) for root, each in enumerate(self._objects))
        seen: dict[int, Any] = {}
        counts = [0] * len(self._objects)
        while queue:
            root, path, value, in_array = queue.popleft()
            try:
                text = canonical(value) if isinstance(value, enum.Enum) else scalar(value)
                if text is None and id(value) not in seen:
                    seen[id(value)] = value
                    in_array = in_array or _is_array(value)
                    text, contents = self._describe(root, value, in_array)
                    limit = min(max_values, _MAX_VALUES_OF_A_CLIENT) if root in self._clients else max_values
                    for name, item in list(itertools.islice(contents, max(0, limit - counts[root]))):
                        queue.append((root, self._path(path, name), item, in_array))
                        counts[root] += 1
                    if counts[root] >= limit:
                        self._unread.add(root)
                self._parts[path].update(f"{text}\n".encode(errors="replace"))
            except Exception:
                # Reading a user's object may raise anything, and a step on another thread may be changing it.
                self._unread.add(root)

    def _path(self, outer: str, name: str) -> str:
        path = f"{outer}.{name}" if name and len(self._parts) < _MAX_PARTS else outer
        if path not in self._parts:
            self._parts[path] = hashlib.sha256()
        return path

    def _describe(self, root: int, value: Any, in_array: bool) -> tuple[str, Contents]:
        kind = type(value)
        if kind in (list, tuple):
            return (repr(value), ()) if set(map(type, value)) <= _PLAIN else (str(len(value)), _unnamed(value))
        if kind in (set, frozenset):
            return "set", _unnamed(sorted(value, key=canonical))
        if kind is dict:
            return str(len(value)), _keys_and_values(value, named=not in_array)
        if isinstance(value, type | types.ModuleType):
            return value.__name__, ()
        if isinstance(value, types.FunctionType):
            return value.__qualname__, _captured(value)
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            return value.__name__, [("self", value.__self__)]
        package = kind.__module__.partition(".")[0]
        if package in _RUNTIME_PACKAGES or _can_be_closed(kind):
            self._clients.add(root)
        if package in _RUNTIME_PACKAGES or package in _IGNORED:
            return "", ()
        if in_array:
            return kind.__name__, _unnamed(_pickled_state(value))
        attributes = _attributes(value)
        if not attributes and any(not name.startswith("_") and callable(each) for name, each in vars(kind).items()):
            # An object with methods and no data is treated as a client. Fake clients look like this.
            self._clients.update([] if _has_native_state(kind) else [root])
        return kind.__name__, [*attributes, *_unnamed(_pickled_state(value) if _has_native_state(kind) else ())]


def is_ignored(value: Any) -> bool:
    """Layby's own objects, and loggers, are neither data nor clients."""
    return type(value).__module__.partition(".")[0] in _IGNORED


def is_client(value: Any) -> bool:
    return not _is_array(value) and not ObjectData([value]).only_data


def may_become_a_client(value: Any) -> bool:
    """An ordinary object may open its connection only when a step first uses it."""
    return not _is_array(value) and not is_ignored(value)


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__")


def _can_be_closed(kind: type) -> bool:
    """Having `close` marks a client. Files and generators are exceptions, since their contents are data."""
    stream = issubclass(kind, io.IOBase) or hasattr(kind, "__next__") or hasattr(kind, "__anext__")
    return not stream and not hasattr(kind, "__array_interface__") and any(hasattr(kind, name) for name in _CLOSERS)


def _has_native_state(kind: type) -> bool:
    """Whether the type, or a base of it, is written in C and so may keep data outside its attributes."""
    if not any("__dict__" in vars(base) or "__slots__" in vars(base) for base in kind.__mro__):
        return True
    return any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in kind.__mro__[:-1])


def _attributes(value: Any) -> list[tuple[str, Any]]:
    found: dict[str, Any] = {}
    with suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return sorted(found.items())


def _pickled_state(value: Any) -> list[Any]:
    """What pickle would keep of the object. Raises if that is nothing, or if it cannot be pickled."""
    if type(value) is object:
        raise TypeError
    reduce = copyreg.dispatch_table.get(type(value))
    state = reduce(value) if reduce else value.__reduce_ex__(2)
    if isinstance(state, str):
        return [state]
    return [*state[1:3], *(list(items) for items in state[3:5] if items is not None)]


def _captured(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents
    yield from _unnamed([function.__defaults__, function.__kwdefaults__])


def _keys_and_values(mapping: dict[Any, Any], named: bool) -> Iterator[tuple[str, Any]]:
    for key, item in mapping.items():
        name = key if named and type(key) is str else ""
        yield name, key
        yield name, item


def _unnamed(values: Iterable[Any]) -> Contents:
    return (("", value) for value in values)
