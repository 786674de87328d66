"""The difference between snapshots as JSON, and making that change to an object again.

An edit states what a place holds afterwards, so making it twice does no harm. It is one of:
a JSON scalar; {"value"} for another scalar; {"same_as"} with the path of an object; {"global"} with its names;
{"class", "member"} for an enum; {"set", "drop", "order"} for the parts of an object. A new object also has "class",
or "as" if it is a standard collection.
"""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Iterator, Sequence
from typing import Any

from layby.checkpoints.names import quoted
from layby.checkpoints.values import containers, sets, tagged
from layby.errors import Unstorable
from layby.integrations._snapshots import Path, Snapshot, Snapshots, has_fields, parts_of

_SEQUENCES = (list, collections.deque)
_BUILT_IN = (*_SEQUENCES, set, dict, collections.OrderedDict, types.SimpleNamespace, object)


class Edits:
    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._classes: dict[tuple[str, str], Any] = {}
        self._rebuilt: set[int] = set()

    def between(self, earlier: Sequence[Snapshot], now: Snapshot, lost: list[str]) -> dict[str, Any]:
        """What differs from any earlier snapshot of one object. `lost` gets the types that cannot be stored."""
        self._rebuilt = set()
        return self._between(earlier, now, lost, top=True)

    def _between(self, earlier: Sequence[Snapshot], now: Snapshot, lost: list[str], top: bool) -> dict[str, Any]:
        parts, before = now.parts or {}, [each.parts or {} for each in earlier]
        changed = []
        for key, part in parts.items():
            were = [each[key] for each in before if key in each]
            # A replay builds an object anew if it has moved, so each other place that holds it must get the new one.
            stale = part.same_as is not None and id(part.value) in self._rebuilt
            in_place = len(were) == len(before) and all(_is_in_place(each, part) for each in were)
            if isinstance(now.value, tuple) or (in_place and not stale):
                if part.parts is not None and (inner := self._between(were, part, lost, top=False)):
                    changed.append([self._key(key), inner])
                continue
            try:
                changed.append([self._key(key), self._new(part)])
            except Unstorable as problem:
                lost.append(str(problem))
                if not top and _is_ordinary(now.value):
                    # It has just connected to something. Its other attributes describe that connection.
                    return {}
        gone = dict.fromkeys(key for each in before for key in each if key not in parts)
        edit = {"set": changed, "drop": [self._key(key) for key in gone]}
        if isinstance(now.value, dict) and any(_is_reordered(each, parts) for each in before):
            edit["order"] = [self._key(key) for key in parts]
        if edit := {name: entries for name, entries in edit.items() if entries}:
            self._snapshots.note_edit(now.value)
        return edit

    def apply(self, root: Any, edit: dict[str, Any]) -> None:
        self._change(root, edit, root)

    def _key(self, key: Any) -> Any:
        return key if type(key) in (str, int) else self._new(self._snapshots.take(key))

    def _new(self, snapshot: Snapshot) -> Any:
        value, kind = snapshot.value, type(snapshot.value)
        name = [kind.__module__, kind.__qualname__]
        if snapshot.same_as is not None:
            return {"same_as": [self._key(key) for key in snapshot.same_as]}
        if isinstance(value, enum.Enum):
            return {"class": name, "member": self._key(value.value)}
        if snapshot.parts is None:
            if not snapshot.is_data:
                if names := self._snapshots.global_names(value):
                    return {"global": names}
                raise Unstorable(kind.__name__)
            return value if kind in tagged.SCALARS else {"value": tagged.dump(value, tagged.Classes())}
        parts = [[self._key(key), self._new(part)] for key, part in snapshot.parts.items()]
        self._rebuilt.add(id(value))
        if described := containers.describe(value):
            return {"as": described, "set": parts}
        if isinstance(value, collections.defaultdict):
            raise Unstorable("defaultdict with a function of its own")
        return {"class": name, "set": parts}

    def _change(self, target: Any, edit: dict[str, Any], root: Any) -> None:
        if self._snapshots.outlives_run(target):
            return
        self._snapshots.note_edit(target)
        for key in reversed(sorted(edit.get("drop", [])) if isinstance(target, _SEQUENCES) else edit.get("drop", [])):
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


def _is_in_place(before: Snapshot, now: Snapshot) -> bool:
    same_shape = (before.parts is None) == (now.parts is None) or now.same_as is not None or not now.is_data
    return before.value is now.value and same_shape


def _is_reordered(before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    kept = [key for key in before if key in now]
    return kept != list(now)[: len(kept)]


def _is_ordinary(value: Any) -> bool:
    return not has_fields(type(value)) and not isinstance(value, (dict, set, tuple, *_SEQUENCES))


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
    elif isinstance(target, _SEQUENCES) and key >= len(target):
        target.append(value)
    elif isinstance(target, (dict, *_SEQUENCES)):
        target[key] = value
    else:
        object.__setattr__(target, key, value)


def _remove(target: Any, key: Any) -> None:
    if isinstance(target, set):
        target.discard(key)
    elif isinstance(target, dict):
        target.pop(key, None)
    elif isinstance(target, _SEQUENCES):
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
