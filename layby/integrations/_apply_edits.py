"""Applies stored edits to an object on a replay. `_edits` describes their format."""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Iterator
from typing import Any

from layby.checkpoints.names import quoted
from layby.checkpoints.values import containers, sets, tagged
from layby.errors import Unstorable
from layby.integrations._edits import SEQUENCES
from layby.integrations._snapshots import WITH_STATE, Path, Snapshots, parts_of, set_state

_BUILT_IN = (*SEQUENCES, set, dict, collections.OrderedDict, types.SimpleNamespace, object)


class EditApplier:
    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._classes: dict[tuple[str, str], Any] = {}

    def apply(self, root: Any, edit: dict[str, Any]) -> None:
        self._change(root, edit, root)

    def _change(self, target: Any, edit: dict[str, Any], root: Any) -> None:
        if self._snapshots.outlives_run(target):
            return
        self._snapshots.note_edit(target)
        for key in reversed(sorted(edit.get("drop", [])) if isinstance(target, SEQUENCES) else edit.get("drop", [])):
            _remove(target, self._built(key, root))
        held = parts_of(target)
        for stored_key, part in edit.get("set", []):
            key = self._built(stored_key, root)
            if isinstance(part, dict) and part.keys() <= {"set", "drop", "order"}:
                if key in held and self._snapshots.holds_data(sets.plain_type(held[key])):
                    self._change(held[key], part, root)
                continue
            # The object is put in its place before it is filled, because its parts may point back to it.
            _put(target, key, value := self._empty(part, root))
            self._fill(value, part, root)
        for key in (self._built(key, root) for key in edit.get("order", [])):
            if key in target:
                target[key] = target.pop(key)

    def _built(self, edit: Any, root: Any) -> Any:
        self._fill(value := self._empty(edit, root), edit, root)
        return value

    def _fill(self, value: Any, edit: Any, root: Any) -> None:
        if isinstance(edit, dict) and "set" in edit and not isinstance(value, tuple | frozenset):
            self._change(value, edit, root)

    def _empty(self, edit: Any, root: Any) -> Any:
        """No constructor or validator runs: the stored parts are what the object held after those had run."""
        if not isinstance(edit, dict):
            return edit
        if "value" in edit:
            return tagged.load(edit["value"], tagged.Classes())
        if "same_as" in edit:
            return _at(root, tuple(self._built(key, root) for key in edit["same_as"]))
        if "global" in edit:
            for value in self._snapshots.globals_named(edit["global"]):
                return value
            raise Unstorable(f"it holds the global {quoted(edit['global'][0])}, which is gone")
        kind = containers.BY_NAME[edit["as"][0]] if "as" in edit else self._class(*edit["class"])
        if "member" in edit:
            return kind(self._built(edit["member"], root))
        if kind in WITH_STATE:
            return kind()
        if issubclass(kind, tuple):
            return tuple.__new__(kind, [self._built(item, root) for _, item in edit["set"]])
        members = [self._built(key, root) for key, _ in edit["set"]] if issubclass(kind, containers.SETS) else []
        if "as" in edit:
            return containers.make(edit["as"], members)
        if issubclass(kind, frozenset):
            return frozenset.__new__(kind, members)
        return next(base for base in kind.__mro__ if base in _BUILT_IN).__new__(kind)

    def _class(self, module: str, name: str) -> Any:
        """Only a class that is loaded already and holds data is found, so a record cannot import anything."""
        if (module, name) not in self._classes:
            named = [kind for kind in _subclasses(object, set()) if kind.__qualname__ == name]
            named = [kind for kind in named if issubclass(kind, enum.Enum) or self._snapshots.holds_data(kind)]
            # A class that has moved to another module is still found if no other has its name.
            found = [kind for kind in named if kind.__module__ == module] or (named if len(named) == 1 else [])
            if not found:
                raise Unstorable(f"it holds a {quoted(name)}, and the module {quoted(module)} has not loaded that")
            self._classes[module, name] = found[-1]
        return self._classes[module, name]


def _at(root: Any, path: Path) -> Any:
    for key in path:
        parts = parts_of(root)
        if key not in parts:
            raise Unstorable(f"it points into a {type(root).__name__} that no longer has that part")
        root = parts[key]
    return root


def _put(target: Any, key: Any, value: Any) -> None:
    if isinstance(target, set):
        target.add(key)
    elif isinstance(target, SEQUENCES) and key >= len(target):
        target.append(value)
    elif isinstance(target, (dict, *SEQUENCES)):
        target[key] = value
    elif type(target) in WITH_STATE and key == "state":
        set_state(target, value)
    else:
        object.__setattr__(target, key, value)


def _remove(target: Any, key: Any) -> None:
    if isinstance(target, set):
        target.discard(key)
    elif isinstance(target, dict):
        target.pop(key, None)
    elif isinstance(target, SEQUENCES):
        if key < len(target):
            del target[key]
    elif key in parts_of(target):
        object.__delattr__(target, key)


def _subclasses(kind: type, seen: set[int]) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(kind)
    for each in direct:
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            yield from _subclasses(each, seen)
