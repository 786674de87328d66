"""What JSON leaves out of a value: this module finds it, and `restoring.py` puts it back.

The details of a value are a dict. These keys describe the value itself:

    zone, fold   the time zone and the fold of a datetime or a time
    set          the fields of a model that were set
    class        a subclass of the declared class, and the fields that it adds
    attributes   what a model or a dataclass holds beside its fields; `typed` has those with an annotation
    as           which standard collection the value is
    order        the order of a set's members, if reading the JSON does not give it
    value        the whole value, written by `tagged`

Other keys hold the details of its parts: ".name" for a field or a text key, "3" for the fourth item or the value
of the fourth key, and "key 3" for that key itself.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from datetime import datetime, time
from enum import Enum
from typing import Any, Protocol

from pydantic import BaseModel, RootModel

from layby.checkpoints.values import containers, fidelity, objects, sets, stand_ins, tagged, zones
from layby.checkpoints.values.containers import SEQUENCES, SETS
from layby.checkpoints.values.tagged import SCALARS, Classes
from layby.errors import Unstorable

Details = dict[str, Any]
_Pairs = list[tuple[str, Any, Any, bool]]
_UNITS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


class AnyCodec(Protocol):
    def encode(self, value: Any) -> tuple[bytes, Any]: ...

    def decode(self, text: bytes) -> Any: ...


class Finder:
    """Compares a value with what reading its JSON gave. Raises Unstorable for a loss that details cannot repair."""

    def __init__(
        self,
        classes: Classes,
        codec_for: Callable[[Any], AnyCodec],
        undeclared: Container[int] = (),
        *,
        type_unknown: bool = False,
    ) -> None:
        """`undeclared` has the ids of the parts that were read as `Any`. They stay plain data.

        With `type_unknown`, the reader will declare a type that the writer cannot see, as for a signal.
        """
        self._classes, self._codec_for = classes, codec_for
        self._undeclared, self._type_unknown = undeclared, type_unknown
        self._path: set[int] = set()
        self.altered = False
        """True if some part came back with the same type but another content."""

    def find(self, before: Any, after: Any, plain: bool = False) -> Details:
        kind = type(before)
        if (kind in SCALARS and kind is type(after) and before == after) or id(after) in self._path:
            return {}
        if problem := fidelity.loss(before, after):
            raise Unstorable(problem)
        plain = plain or id(after) in self._undeclared
        if plain and kind is re.Pattern and type(after) is str and re.compile(after).flags != before.flags:
            raise Unstorable("holds a pattern that would lose its flags; declare it, or write them in it, as in (?i)")
        found, pairs = self._compare(before, after, plain)
        self._path.add(id(after))
        for place, old, new, is_plain in pairs:
            if inner := self.find(old, new, is_plain):
                found[place] = inner
        self._path.discard(id(after))
        return found

    def _compare(self, before: Any, after: Any, plain: bool) -> tuple[Details, _Pairs]:
        """The details of the value itself, and the pairs of parts to look at next."""
        kind = type(before)
        if isinstance(before, Enum) and plain:
            self.find(before.value, after, plain)
            return {}, []
        if isinstance(before, datetime | time) and (self._type_unknown or _same_clock_time(before, after)):
            return zones.describe(before), []
        if kind in stand_ins.COLLECTIONS or _differs_only_in_flags(before, after):
            return {"value": tagged.dump(before, self._classes)}, []
        if tagged.is_numpy_scalar(kind):
            declared = not plain and any(isinstance(before, each) for each in self._classes.known.values())
            return {"value": tagged.dump(before, self._classes)} if declared else {}, []
        if isinstance(before, RootModel) and not isinstance(after, RootModel) and plain:
            return {}, [(".root", before.root, after, plain)]
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            return self._of_dict(before, after, plain)
        if isinstance(before, SEQUENCES + SETS) and isinstance(after, SEQUENCES + SETS):
            return self._of_collection(before, after, plain)
        old, new = objects.fields(before), after if plain and isinstance(after, dict) else objects.fields(after)
        if old is not None and new is not None:
            found = self._of_object(before, after, old.keys() - new.keys()) if self._type_unknown or not plain else {}
            whole = {*found.get("attributes", ()), *found.get("typed", ()), *found.get("class", ["", {}])[1]}
            names, extras = (name for name in old if name in new and name not in whole), objects.extras(after)
            return found, [(f".{name}", old[name], new[name], plain or name in extras) for name in names]
        if kind is type(after):
            # NaN differs even from itself.
            self.altered |= not fidelity.is_equal(before, after) and fidelity.is_equal(before, before)
        elif not plain and (isinstance(before, Enum) or not fidelity.is_equal(before, after)):
            # The declared union read the value as another of its types, such as a date as text.
            with suppress(tagged.Unnamed):
                return {"value": tagged.dump(before, self._classes)}, []
        return {}, []

    def _of_dict(self, before: Any, after: Any, plain: bool) -> tuple[Details, _Pairs]:
        self.altered |= len(before) != len(after)
        found: Details = {}
        pairs = []
        # A key may have changed its type in JSON, but not its place, so keys are paired by order.
        for place, (key, new_key) in enumerate(zip(before, after, strict=False)):
            if type(key) is str and key in after:
                pairs.append((f".{key}", before[key], after[key], plain))
                continue
            pairs.append((str(place), before[key], after[new_key], plain))
            if type(after) is not dict and key != new_key and (type(key) in SCALARS or id(new_key) in self._undeclared):
                # The key became text in JSON. Unless it is restored, a Counter would silently answer 0 for it.
                found[f"key {place}"] = {"value": tagged.dump(key, self._classes)}
            else:
                pairs.append((f"key {place}", key, new_key, plain))
        as_text = any(id(key) in self._undeclared or plain for key in after if key not in before)
        described = None if as_text and type(after) is dict else containers.describe(before)
        # A subclass of dict serves wherever plain data would, so it is kept even if no type is declared.
        if described and described[0] != "dict" and described != containers.describe(after):
            found["as"] = described
        return found, pairs

    def _of_collection(self, before: Any, after: Any, plain: bool) -> tuple[Details, _Pairs]:
        self.altered |= len(before) != len(after)
        found: Details = {}
        described = containers.describe(before)
        if not plain and described and described != containers.describe(after):
            found["as"] = described
        elif not plain and containers.is_named_tuple(type(before)) and type(before) is not type(after):
            found = {"as": ["tuple"], **self._of_subclass(before, {})}
        if isinstance(after, SETS) and not (sets.has_fixed_order(after) and fidelity.is_equal([*before], [*after])):
            # A validator or a serializer may have put the members in another order.
            places = {member: place for place, member in enumerate(sets.in_order(after))}
            if isinstance(before, SETS) and before == after:
                found["order"] = [places[member] for member in before]
            elif not sets.has_fixed_order(after):
                found["order"] = list(places.values())
            after = sets.in_order(after, found.get("order", ()))
        if {*map(type, before)} <= SCALARS and [*map(type, before)] == [*map(type, after)] and before == after:
            return found, []
        return found, [(str(place), *pair, plain) for place, pair in enumerate(zip(before, after, strict=False))]

    def _of_object(self, before: Any, after: Any, dropped: set[str]) -> Details:
        found: Details = {}
        kind = objects.unparametrized(type(before))
        if isinstance(after, dict):
            dropped = set()
        elif not isinstance(after, kind):
            old, declared = objects.fields(before) or {}, objects.declared_fields(type(after)) or {}
            added = {name: old[name] for name in old if name not in declared and name not in objects.extras(before)}
            # Fields that hold data are refused, because a process that has not imported the subclass would lose them.
            if found := self._of_subclass(before, added):
                dropped = {name for name in dropped if not fidelity.has_default(before, name)}
        if dropped:
            raise Unstorable(fidelity.dropped_fields(before, after, dropped))
        read_as_set = set(after) if isinstance(after, dict) else getattr(after, "model_fields_set", None)
        if isinstance(before, BaseModel) and before.model_fields_set != read_as_set:
            found["set"] = sorted(before.model_fields_set)
        answer = (objects.fields(after) or {}).get("parsed") if objects.is_sdk_model(kind) else None
        if answer is not None and id(answer) in self._undeclared:
            # At run time the SDK does not pass the answer's type down to the model that holds the answer.
            self._keep_attribute(before, "parsed", before.parsed, found)
        present = objects.attributes(after)
        for name, part in objects.attributes(before).items():
            if name not in present or not _is_rebuilt(before, name, part, present[name]):
                self._keep_attribute(before, name, part, found)
        return found

    def _of_subclass(self, before: Any, added: dict[str, Any]) -> Details:
        name = objects.name_of(type(before))
        if objects.loaded_class(name) is objects.unparametrized(type(before)):
            with suppress(tagged.Unnamed):
                return {"class": [name, {field: tagged.dump(part, self._classes) for field, part in added.items()}]}
        return {}

    def _keep_attribute(self, owner: Any, name: str, part: Any, found: Details) -> None:
        with suppress(tagged.Unnamed, RecursionError):
            written = tagged.dump(part, self._classes, frozenset([id(owner)]))
            found.setdefault("attributes", {})[name] = written
            return
        if objects.is_sdk_model(type(owner)) or _refers_to(part, owner):
            return
        if (annotation := objects.annotation_of(type(owner), name)) is not Any:
            with suppress(Unstorable):
                text, _ = self._codec_for(annotation).encode(part)
                found.setdefault("typed", {})[name] = [text.decode(), getattr(text, "details", b"").decode()]
                return
        if hasattr(type(part), "__array__") and not self._type_unknown:
            raise Unstorable(f"holds {type(owner).__name__}, which would come back without {name}; make that a list")
        try:
            self._codec_for(Any).encode(part)
        except Unstorable:
            # The attribute is not data but something like a client or a lock, which the class must create itself.
            return
        if not self._type_unknown:
            raise Unstorable(
                f"holds {type(owner).__name__}, which would come back without {name}; "
                "annotate that attribute with its type, or make it a field"
            )


def _same_clock_time(before: datetime | time, after: Any) -> bool:
    """Whether `after` shows the same time and offset. It does not if it is text, or a validator changed its zone."""
    if not isinstance(after, datetime if isinstance(before, datetime) else time):
        return False
    return zones.same_offset(before, after) and all(
        getattr(before, unit, 0) == getattr(after, unit, 0) for unit in _UNITS
    )


def _differs_only_in_flags(before: Any, after: Any) -> bool:
    return type(before) is type(after) is re.Pattern and before.pattern == after.pattern and before != after


def _is_rebuilt(owner: Any, name: str, before: Any, after: Any) -> bool:
    """Whether reading the JSON gives an attribute its value again, in any process."""
    if type(before) in SCALARS:
        # A factory, such as a clock, may have given the same value twice by chance.
        field = getattr(owner, "__private_attributes__", {}).get(name) or getattr(
            owner, "__dataclass_fields__", {}
        ).get(name)
        return type(before) is type(after) and before == after and not callable(getattr(field, "default_factory", None))
    if hasattr(type(before), "__array__"):
        return type(before) is type(after) and repr(before) == repr(after)
    unordered = not fidelity.types_in(after).isdisjoint(SETS)
    return not unordered and fidelity.is_equal(before, after) and repr(before) == repr(after)


def _refers_to(part: Any, owner: Any) -> bool:
    """Whether an attribute leads back to its owner, as a link to a parent does. The class has to make those itself."""
    return any(each is owner for each in fidelity.walk(part))
