"""LangGraph gives a random id to a message that has none. A replay needs the same ids, so steps record them."""

from __future__ import annotations

import copy
import dataclasses
import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.graph import add_messages
from langgraph.types import Command, Overwrite
from pydantic import BaseModel

from layby.checkpoints.values import objects

_ROOT = "__root__"
_ATOMS = (type(None), bool, int, float, str)


def message_keys(channels: Mapping[str, Any]) -> set[str]:
    """The keys of the state that `add_messages` reduces."""
    reducers = {key: getattr(channel, "operator", None) for key, channel in channels.items()}
    return {key for key, each in reducers.items() if each is add_messages or _is_formatting(each)}


def own_or_new(known: str | None) -> str:
    return known or str(uuid.uuid4())


def with_ids(update: Any, keys: Collection[str], id_for: Callable[[str | None], str] = own_or_new) -> Any:
    """A copy of a state update in which every message is an object with an id."""
    return copied(_as_objects(update, keys), id_for)


def copied(
    value: Any, id_for: Callable[[str | None], str | None] = lambda known: known, shared: list[Any] | None = None
) -> Any:
    """A copy of the data in a value. Anything else, such as a client, is shared, and is added to `shared`."""

    def inner(item: Any) -> Any:
        return copied(item, id_for, shared)

    if type(value) in _ATOMS:
        return value
    if type(value) is dict:
        return {key: inner(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(inner, value))
    if isinstance(value, set):
        return copy.copy(value)
    if isinstance(value, BaseMessage):
        # A message that is quoted inside another keeps its id.
        return _with_fields(value, lambda item: copied(item, shared=shared)).model_copy(update={"id": id_for(value.id)})
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        if shared is not None:
            shared += objects.attributes(value).values()
        return _with_fields(value, inner)
    if shared is not None:
        shared.append(value)
    return value


def _with_fields(value: Any, convert: Callable[[Any], Any]) -> Any:
    duplicate = copy.copy(value)
    if isinstance(value, BaseModel):
        names = [*vars(value).keys() & type(value).model_fields, "__pydantic_extra__"]
    else:
        names = [field.name for field in dataclasses.fields(value)]
    for name in sorted(names):
        if hasattr(value, name):
            object.__setattr__(duplicate, name, convert(getattr(value, name)))
    return duplicate


def _as_objects(update: Any, keys: Collection[str]) -> Any:
    if isinstance(update, Command):
        return dataclasses.replace(update, update=_as_objects(update.update, keys))
    if _ROOT in keys:
        return _messages(update)
    if isinstance(update, list):
        return [_as_objects(each, keys) for each in update]
    if isinstance(update, dict):
        return {key: _messages(value) if key in keys else value for key, value in update.items()}
    return update


def _messages(value: Any) -> Any:
    if value is None or isinstance(value, Overwrite):
        return value
    return convert_to_messages(value) if isinstance(value, list) else convert_to_messages([value])[0]


def _is_formatting(reducer: Any) -> bool:
    """`add_messages(format=...)` gives a partial."""
    return getattr(getattr(reducer, "func", None), "__name__", "") == "add_messages"
