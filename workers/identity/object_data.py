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
import json
import types
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from layby.workers.identity.canonical import canonical, scalar

MAX_VALUES = 50_000
_MAX_VALUES_OF_A_CLIENT = 1_000
_MAX_PARTS, _MAX_PARTS_OF_A_CLIENT = 128, 32

# Objects of these packages, such as locks and sockets, hold no data. Whatever holds one is a client.
_RUNTIME_PACKAGES = {
    *("_thread", "threading", "multiprocessing", "concurrent", "subprocess", "asyncio", "_asyncio", "queue", "_queue"),
    *("socket", "_socket", "ssl", "_ssl", "select", "selectors", "_contextvars"),
}
_IGNORED = {"layby", "logging", "weakref", "typing"}
_CLOSERS = ("close", "aclose", "__aenter__")
_CREDENTIALS = ("api_key", "apikey", "token", "secret", "password")

Contents = Iterable[tuple[str, Any]]
"""The values in an object. One with a name gets a digest of its own."""


class Role(enum.IntEnum):
    """What an attribute is to a call. The lower the number, the more it says about which call this is."""

    DATA = 0
    CONTEXT = 1
    """A credential, an attribute of an ordinary object that holds a client, or what the step's function is bound to."""
    CLIENT = 2
    """An attribute inside an object that can be closed."""


@dataclass(frozen=True, eq=False)
class Part:
    """The digest of one attribute."""

    digest: bytes
    role: Role = Role.DATA
    owner: Any = None
    """The attribute's value, or the object that has the attribute if the value is a number, text or the like."""
    merged: bool = False
    """The object has too many attributes to digest apart, so this digest covers several."""


class _Item(NamedTuple):
    root: str
    path: str
    value: Any
    holder: Any = None
    in_array: bool = False
    in_client: bool = False


class ObjectData:
    """Reads the given objects. The name of each begins the paths of its attributes."""

    def __init__(self, objects: Mapping[str, Any], max_values: int = MAX_VALUES) -> None:
        self._objects = objects
        self._max_values = max_values
        self._hashes: dict[str, Any] = {}
        self._first: dict[str, _Item] = {}
        """The first value at each path. Those that follow it lie inside it."""
        self._merged: set[str] = set()
        self._seen: dict[int, tuple[Any, str]] = {}
        self._counts: Counter[tuple[str, bool]] = Counter()
        self._written: Counter[str] = Counter()
        self._clients: set[str] = set()
        self._unread: set[str] = set()
        self._cut_off: set[str] = set()
        # Breadth first, so that the limits cut off only what lies deepest.
        self._queue: deque[_Item] = deque()
        for name, value in objects.items():
            self._add(_Item(name, "", value, value), name)
        while self._queue:
            item = self._queue.popleft()
            try:
                self._hashes[item.path].update(f"{self._read(item)}\n".encode(errors="replace"))
            except Exception:
                # Reading a user's object may raise anything, and a step on another thread may be changing it.
                self._unread.add(item.root)

    @property
    def parts(self) -> dict[str, Part]:
        """One part for each attribute, by its path."""
        return {
            path: Part(self._hashes[path].digest(), self._role(item), _owner(item), path in self._merged)
            for path, item in self._first.items()
        }

    @property
    def unreadable(self) -> list[Any]:
        """The objects that hold data which could not be digested. What a client holds does not count."""
        return [self._objects[root] for root in sorted(self._cut_off | (self._unread - self._clients))]

    @property
    def only_data(self) -> bool:
        return not (self._clients or self._unread or self._cut_off)

    def _role(self, item: _Item) -> Role:
        if item.in_client:
            return Role.CLIENT
        if item.path.lower().endswith(_CREDENTIALS):
            return Role.CONTEXT
        is_field = is_record(item.holder) and item.holder is not item.value
        return Role.DATA if item.root not in self._clients or is_field or _is_array(item.value) else Role.CONTEXT

    def _add(self, item: _Item, name: str) -> None:
        path = f"{item.path}.{name}" if name else item.path
        if path not in self._hashes and len(self._hashes) >= (_MAX_PARTS_OF_A_CLIENT if item.in_client else _MAX_PARTS):
            path = item.path
            self._merged.update([] if item.in_client else [path])
        item = item._replace(path=path) if path != item.path else item
        if path not in self._hashes:
            self._hashes[path], self._first[path] = hashlib.sha256(), item
        self._queue.append(item)

    def _read(self, item: _Item) -> str:
        """The text that stands for the value. What the value holds is added to the queue."""
        root, path, value = item.root, item.path, item.value
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__} {canonical(value)}"
        if (text := scalar(value)) is not None:
            return text
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        self._written[path] += 1
        self._seen[id(value)] = value, f"same as {path} {self._written[path]}"
        in_array, in_client = item.in_array or _is_array(value), item.in_client or _can_be_closed(type(value))
        text, contents = self._describe(root, value, in_array)
        limit = min(self._max_values, _MAX_VALUES_OF_A_CLIENT) if in_client else self._max_values
        left = limit - self._counts[root, in_client]
        taken = list(itertools.islice(contents, left + 1))
        if len(taken) > left and not in_client:
            self._cut_off.add(root)
        self._counts[root, in_client] += min(left, len(taken))
        for name, each in taken[:left]:
            self._add(_Item(root, path, each, value, in_array, in_client), name)
        return text

    def _describe(self, root: str, value: Any, in_array: bool) -> tuple[str, Contents]:
        kind = type(value)
        if kind in (list, tuple) or (kind is dict and len(value) > _MAX_PARTS):
            # The JSON encoder is fast enough to read plain data of any size, which then counts as one value.
            with suppress(TypeError, ValueError, RecursionError):
                return json.dumps(value), ()
        if kind in (list, tuple):
            return str(len(value)), _unnamed(value)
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
        if isinstance(value, types.GeneratorType):
            # Its variables say what it will yield only if it reads nothing else, so it still counts as unread.
            self._unread.add(root)
            frame = value.gi_frame
            return value.__qualname__, [("", frame.f_lineno), *frame.f_locals.items()] if frame else ()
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
        if not _has_native_state(kind):
            return kind.__name__, attributes
        # Types such as pandas' Period fill `_cache` whenever they are used, even by pickle.
        return kind.__name__, [*(each for each in attributes if each[0] != "_cache"), *_unnamed(_pickled_state(value))]


def is_record(value: Any) -> bool:
    """Whether the value is an instance of a dataclass or a model."""
    return isinstance(value, BaseModel) or is_dataclass(type(value))


def is_ignored(value: Any) -> bool:
    """Layby's own objects, and loggers, are neither data nor clients."""
    return type(value).__module__.partition(".")[0] in _IGNORED


def is_client(value: Any) -> bool:
    return not _is_array(value) and not ObjectData({"": value}).only_data


def may_become_a_client(value: Any) -> bool:
    """An ordinary object may open its connection only when a step first uses it."""
    return not _is_array(value) and not is_ignored(value)


def _owner(item: _Item) -> Any:
    return item.holder if isinstance(item.value, str | bytes | int | float | None) else item.value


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
