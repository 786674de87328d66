"""Puts the details of a value back after its JSON is read. `details.py` describes them."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, time
from typing import Any

from pydantic import BaseModel

from layby.checkpoints.values import containers, objects, sets, tagged, zones
from layby.checkpoints.values.containers import SEQUENCES, SETS
from layby.checkpoints.values.details import AnyCodec, Details
from layby.checkpoints.values.payloads import Detailed
from layby.checkpoints.values.tagged import Classes


def restore(value: Any, details: Details, classes: Classes, codec_for: Callable[[Any], AnyCodec]) -> Any:
    """Puts details back. Those that do not fit the value are ignored, since its declared type may have changed."""
    if "value" in details:
        return tagged.load(details["value"], classes)
    if isinstance(value, datetime | time):
        return zones.put_back(value, details)

    def part(place: str, item: Any) -> Any:
        return restore(item, details[place], classes, codec_for) if place in details else item

    described = details.get("as")
    if described and (containers.BY_NAME[described[0]] in containers.DICTS) != isinstance(value, dict):
        described = None
    if isinstance(value, dict):
        contents = [
            (
                part(f"key {place}", key),
                part(f".{key}" if type(key) is str and f".{key}" in details else str(place), item),
            )
            for place, (key, item) in enumerate(value.items())
        ]
        return containers.make(described, contents) if described else containers.refilled(value, contents)
    if isinstance(value, SEQUENCES + SETS):
        items = sets.in_order(value, details["order"]) if "order" in details and isinstance(value, SETS) else value
        contents = [part(str(place), item) for place, item in enumerate(items)]
        named = objects.loaded_class(details["class"][0]) if "class" in details else None
        if named and containers.is_named_tuple(named) and len(named._fields) == len(contents):
            return named._make(contents)
        return containers.make(described, contents) if described else containers.refilled(value, contents)
    if (fields := objects.fields(value)) is None:
        return value
    objects.assign(value, {name: part(f".{name}", item) for name, item in fields.items() if f".{name}" in details})
    return _restore_object(value, details, classes, codec_for)


def _restore_object(value: Any, details: Details, classes: Classes, codec_for: Callable[[Any], AnyCodec]) -> Any:
    were_set = details.get("set", getattr(value, "__pydantic_fields_set__", ()))
    subclass = objects.loaded_class(details["class"][0]) if "class" in details else None
    if subclass and issubclass(subclass, objects.unparametrized(type(value))):
        added = {name: tagged.load(part, classes) for name, part in details["class"][1].items()}
        held = {name: getattr(value, name, None) for name in objects.declared_fields(type(value)) or ()}
        attributes, value = objects.attributes(value), objects.build(subclass, held | objects.extras(value) | added)
        objects.assign(value, attributes)
    objects.assign(value, {name: tagged.load(part, classes) for name, part in details.get("attributes", {}).items()})
    for name, (text, inner) in details.get("typed", {}).items():
        stored = Detailed.of(text.encode(), inner.encode())
        objects.assign(value, {name: codec_for(objects.annotation_of(type(value), name)).decode(stored)})
    return objects.mark_as_set(value, were_set) if isinstance(value, BaseModel) else value
