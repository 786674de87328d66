"""A record of the data in an object at one moment, for finding out later what a step changed.

A snapshot does not look inside clients, locks and other objects of libraries, nor inside globals.
"""

from __future__ import annotations

import collections
import dataclasses
import datetime
import enum
import functools
import random
import struct
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from layby.checkpoints.values import sets, tagged

Path = tuple[Any, ...]

_TIMES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta)
_LEAVES = tagged.SCALARS | {*_TIMES, bytes, complex, Decimal, Fraction, PosixPath, PurePosixPath, UUID, range}
_CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
_STANDARD = (*_CONTAINERS, collections.OrderedDict, collections.defaultdict, collections.Counter, types.SimpleNamespace)
WITH_STATE = (bytearray, random.Random)
"""The classes whose contents are read and written as one part, named "state"."""
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))

# By id: the objects that a step of any run has edited in this process.
_edited: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclasses.dataclass(slots=True)
class Snapshot:
    value: Any
    parts: dict[Any, Snapshot] | None = None
    """The value's contents, by index, key or attribute. None for a scalar, and where the snapshot does not look."""
    same_as: Path | None = None
    """The path at which the same object appears earlier in the snapshot."""
    is_data: bool = True
    """False if the value is, or holds, something that cannot be stored."""


class Snapshots:
    """Takes snapshots for one execution of a run. `packages` count as the user's own code even if installed."""

    def __init__(self, packages: Iterable[str]) -> None:
        self._packages = frozenset(packages)
        self._edited_here: dict[int, Any] = {}

    def take(self, value: Any, path: Path = (), seen: dict[int, Path] | None = None) -> Snapshot:
        kind: Any = sets.plain_type(value)
        seen = {} if seen is None else seen
        if kind in _LEAVES or issubclass(kind, enum.Enum) or tagged.is_numpy_scalar(kind):
            return Snapshot(value)
        if not self.holds_data(kind) or self.outlives_run(value):
            return Snapshot(value, is_data=False)
        if id(value) in seen:
            return Snapshot(value, same_as=seen[id(value)])
        known, parts, is_data = len(seen), {}, True
        # Python often reuses one object for equal tuples, so their identity means nothing.
        if not issubclass(kind, tuple | frozenset):
            seen[id(value)] = path
        for key, item in parts_of(value).items():
            parts[key] = self.take(item, (*path, key), seen)
            is_data = is_data and parts[key].is_data
            if not is_data and not _is_plain(kind, self._packages):
                # A library's dataclass or model that holds a client is itself a client.
                while len(seen) > known:
                    seen.popitem()
                return Snapshot(value, is_data=False)
        return Snapshot(value, parts, is_data=is_data)

    def holds_data(self, kind: type) -> bool:
        return kind in WITH_STATE or _is_plain(kind, self._packages) or has_fields(kind)

    def outlives_run(self, value: Any) -> bool:
        """True for a global, and for an object that another execution edited. A replay must not reset those."""
        key = id(value)
        return key not in self._edited_here and (key in _edited or key in self._globals)

    def global_names(self, value: Any) -> list[str]:
        return self._globals[id(value)][0] if id(value) in self._globals else []

    def globals_named(self, wanted: list[str]) -> list[Any]:
        return [value for names, value in self._globals.values() if set(wanted) & set(names)]

    def note_edit(self, value: Any) -> None:
        with suppress(TypeError):
            _edited[id(value)] = self._edited_here[id(value)] = value

    @functools.cached_property
    def _globals(self) -> dict[int, tuple[list[str], Any]]:
        """By id: the names and the value of each global of the program's own modules."""
        found: dict[int, tuple[list[str], Any]] = {}
        for module_name, module in list(sys.modules.items()):
            held = getattr(module, "__dict__", {}) if _is_own(module_name, self._packages) else {}
            for name, value in list(held.items()):
                if not name.startswith("__") and not issubclass(type(value), tuple | frozenset):
                    found.setdefault(id(value), ([], value))[0].append(f"{module_name}.{name}")
        return found


def parts_of(value: Any) -> dict[Any, Any]:
    """A value's items or attributes. A container is copied in one call, since another thread may be changing it."""
    if isinstance(value, dict):
        return dict(list(value.items()))
    if isinstance(value, set | frozenset):
        return dict.fromkeys(list(value))
    if isinstance(value, _CONTAINERS):
        return dict(enumerate(list(value)))
    if type(value) is bytearray:
        return {"state": bytes(value)}
    if type(value) is random.Random:
        _, words, gauss_next = value.getstate()
        return {"state": struct.pack(f"<{len(words)}I", *words), "gauss_next": gauss_next}
    slots = [name for name in _slots(value.__class__) if hasattr(value, name)]
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name) for name in slots}}


def set_state(value: Any, state: bytes) -> None:
    """Write the "state" that `parts_of` read."""
    if type(value) is bytearray:
        value[:] = state
    else:
        value.setstate((value.VERSION, struct.unpack(f"<{len(state) // 4}I", state), value.gauss_next))


def has_fields(kind: type) -> bool:
    return issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)


@functools.lru_cache(maxsize=4096)
def _slots(kind: type) -> list[str]:
    members = [(name, member) for base in kind.__mro__ for name, member in vars(base).items()]
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType) and name != "__dict__"]


@functools.lru_cache(maxsize=4096)
def _is_plain(kind: type, packages: frozenset[str]) -> bool:
    """True for the standard containers, and for the program's own classes unless they extend a library's."""
    neutral = (object, BaseModel, *_STANDARD)
    bases = [base for base in kind.__mro__ if base not in neutral and base.__module__ not in ("abc", "typing")]
    return (kind in _STANDARD or bool(bases)) and all(_is_own(base.__module__, packages) for base in bases)


@functools.lru_cache(maxsize=16384)
def _is_own(module: str, packages: frozenset[str]) -> bool:
    package = module.partition(".")[0]
    if package == "layby" or package in sys.stdlib_module_names:
        return False
    file = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")
    installed = not file or file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file
    return package in packages or not installed
