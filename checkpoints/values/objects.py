"""Reads and builds models and dataclasses without running their validators."""

from __future__ import annotations

import copy
import dataclasses
import functools
import sys
import typing
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from layby.checkpoints.values import sets

SDKS = ("openai", "anthropic")


def declared_fields(kind: type) -> dict[str, bool] | None:
    """The fields of a model or a dataclass, and whether each is written to JSON. None for any other class."""
    return _declared_fields(kind) if hasattr(kind, "__pydantic_fields__") or dataclasses.is_dataclass(kind) else None


@functools.lru_cache(maxsize=4096)
def _declared_fields(kind: Any) -> dict[str, bool] | None:
    described = getattr(kind, "__pydantic_fields__", {})
    if issubclass(kind, BaseModel):
        names = list(described)
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    else:
        return None
    return {name: name not in described or not described[name].exclude for name in names}


def fields(value: Any) -> dict[str, Any] | None:
    """What a model or a dataclass writes to JSON, by name."""
    kind = type(value)
    if (declared := declared_fields(kind)) is None:
        return None
    # Read `__dict__` first, because getattr warns if a field is deprecated.
    held = getattr(value, "__dict__", {})
    found = {name: held[name] if name in held else getattr(value, name, None) for name in declared if declared[name]}
    return found | extras(value)


def extras(value: Any) -> dict[str, Any]:
    return getattr(value, "__pydantic_extra__", None) or {}


def attributes(value: Any) -> dict[str, Any]:
    """What a model or a dataclass holds that reading its JSON does not set, such as private attributes."""
    kind = type(value)
    declared = declared_fields(kind) or {}
    found = {
        name: part
        for name, part in getattr(value, "__dict__", {}).items()
        if name not in declared
        and not name.startswith("__")
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }
    if is_sdk_model(kind):
        # The SDKs exclude a parsed answer only to keep it out of requests. Their private attributes hold the client.
        return found | {name: getattr(value, name, None) for name in declared if not declared[name]}
    if dataclasses.is_dataclass(kind):
        unread = (field.name for field in dataclasses.fields(kind) if not field.init)
        found |= {name: getattr(value, name) for name in unread if declared[name] and hasattr(value, name)}
    return found | (getattr(value, "__pydantic_private__", None) or {})


def assign(value: Any, parts: Mapping[str, Any]) -> None:
    """Sets fields and attributes, also of a frozen object."""
    for name, part in parts.items():
        if name in extras(value):
            value.__pydantic_extra__[name] = part
        elif name in getattr(type(value), "__private_attributes__", ()):
            setattr(value, name, part)
        elif isinstance(value, BaseModel):
            value.__dict__[name] = part
        else:
            object.__setattr__(value, name, part)


def mark_as_set(model: BaseModel, names: Any) -> BaseModel:
    """Record which fields of a model were set, in a set that is iterated in the order of the model's fields."""
    known = (*type(model).__pydantic_fields__, *extras(model))
    object.__setattr__(model, "__pydantic_fields_set__", sets.OrderedSet(name for name in known if name in names))
    return model


def build(kind: Any, parts: Mapping[str, Any]) -> Any:
    """An instance with these fields. Those that the class does not declare become a model's extras."""
    if issubclass(kind, BaseModel):
        # Call pydantic's own method, because the SDKs override it with one that converts the values.
        made = vars(BaseModel)["model_construct"].__func__(kind, None, **parts)
    else:
        made = object.__new__(kind)
    assign(made, parts)
    return made


def changed(value: Any, parts: Mapping[str, Any]) -> Any:
    assign(made := copy.copy(value), parts)
    return made


def is_sdk_model(kind: type) -> bool:
    """Whether a class is a model of one of the SDKs. They build replies without validation, so one may not fit."""
    return any(base.__name__ == "BaseModel" and base.__module__.partition(".")[0] in SDKS for base in kind.__mro__)


def unparametrized(kind: type) -> type:
    """`Box` for `Box[int]`."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def name_of(kind: type) -> str:
    kind = unparametrized(kind)
    return f"{kind.__module__}:{kind.__qualname__}"


def loaded_class(name: str) -> Any:
    """The class with this name, if the program has imported it. Stored data never causes an import."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def annotation_of(kind: type, name: str) -> Any:
    """One attribute's annotation, or Any. It is resolved alone, since another annotation may fail to resolve."""
    with suppress(Exception):
        holder = next(base for base in kind.__mro__ if name in vars(base).get("__annotations__", ()))
        only = type(
            "Holder", (), {"__annotations__": {name: holder.__annotations__[name]}, "__module__": holder.__module__}
        )
        return typing.get_type_hints(only, include_extras=True)[name]
    return Any
