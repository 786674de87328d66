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

_ROOT = "__root__"


def message_keys(channels: Mapping[str, Any]) -> set[str]:
    """The keys of the state that `add_messages` reduces."""
    reducers = {key: getattr(channel, "operator", None) for key, channel in channels.items()}
    return {key for key, each in reducers.items() if each is add_messages or _is_formatting(each)}


def own_or_new(known: str | None) -> str:
    return known or str(uuid.uuid4())


def with_ids(update: Any, keys: Collection[str], id_for: Callable[[str | None], str] = own_or_new) -> Any:
    """A copy of a state update in which every message is an object with an id."""
    return copied(_as_objects(update, keys), id_for)


def copied(value: Any, id_for: Callable[[str | None], str | None] = lambda known: known) -> Any:
    """A copy of the data in a value. What is not data, such as a client, is shared."""
    if isinstance(value, BaseMessage):
        return value.model_copy(update={"id": id_for(value.id)})
    if type(value) is dict:
        return {key: copied(item, id_for) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(copied(item, id_for) for item in value)
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        twin = copy.copy(value)
        names = type(value).model_fields if isinstance(value, BaseModel) else value.__dataclass_fields__
        for name in vars(value).keys() & names if hasattr(value, "__dict__") else names:
            if hasattr(value, name):
                object.__setattr__(twin, name, copied(getattr(value, name), id_for))
        return twin
    return value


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
