"""Finds what a step changed in an object, and describes it as JSON.

An edit gives the new contents of each place, so applying it twice does no harm. It is one of:

- a JSON scalar, or {"value"} for any other scalar
- {"same_as"}, with the path of another place that holds the same object
- {"global"}, with the names of a global variable
- {"class", "member"}, for an enum
- {"set", "drop", "order"}, for an object's parts. A new object also has "class", or "as" for a standard collection.
"""

from __future__ import annotations

import collections
import enum
from collections.abc import Sequence
from typing import Any

from layby.checkpoints.values import containers, tagged
from layby.errors import Unstorable
from layby.integrations._snapshots import Snapshot, Snapshots, has_fields

SEQUENCES = (list, collections.deque)


class EditFinder:
    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._rebuilt: set[int] = set()

    def between(self, earlier: Sequence[Snapshot], now: Snapshot, lost: list[str]) -> dict[str, Any]:
        """The edit that turns any of the earlier snapshots into `now`. Unstorable types are appended to `lost`."""
        self._rebuilt = set()
        return self._between(earlier, now, lost, top=True)

    def _between(self, earlier: Sequence[Snapshot], now: Snapshot, lost: list[str], top: bool) -> dict[str, Any]:
        parts, before = now.parts or {}, [each.parts or {} for each in earlier]
        changed = []
        for key, part in parts.items():
            previous = [each[key] for each in before if key in each]
            # A replay rebuilds an object that has moved, so every other place that holds it must get the rebuilt one.
            stale = part.same_as is not None and id(part.value) in self._rebuilt
            in_place = len(previous) == len(before) and all(_is_in_place(each, part) for each in previous)
            if isinstance(now.value, tuple) or (in_place and not stale):
                if part.parts is not None and (inner := self._between(previous, part, lost, top=False)):
                    changed.append([self._key(key), inner])
                continue
            try:
                changed.append([self._key(key), self._new(part)])
            except Unstorable as problem:
                lost.append(str(problem))
                if not top and _is_ordinary(now.value):
                    # The object has opened a connection. Its other attributes describe that, so none is stored.
                    return {}
        gone = dict.fromkeys(key for each in before for key in each if key not in parts)
        edit = {"set": changed, "drop": [self._key(key) for key in gone]}
        if isinstance(now.value, dict) and any(_is_reordered(each, parts) for each in before):
            edit["order"] = [self._key(key) for key in parts]
        if edit := {name: items for name, items in edit.items() if items}:
            self._snapshots.note_edit(now.value)
        return edit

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


def _is_in_place(before: Snapshot, now: Snapshot) -> bool:
    if type(before.value) is type(now.value) is bytes:
        # Each snapshot of a bytearray or a Random holds a new copy of its state.
        return before.value == now.value
    same_shape = (before.parts is None) == (now.parts is None) or now.same_as is not None or not now.is_data
    return before.value is now.value and same_shape


def _is_reordered(before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    kept = [key for key in before if key in now]
    return kept != list(now)[: len(kept)]


def _is_ordinary(value: Any) -> bool:
    return not has_fields(type(value)) and not isinstance(value, (dict, set, tuple, *SEQUENCES))
