"""Divides a call's arguments into what must be equal on a replay, and what only tells calls apart."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from layby.workers.identity.canonical import Writer
from layby.workers.identity.object_data import ObjectData, is_client, is_ignored, may_become_a_client

_MOST_VALUES_OF_A_FUNCTION = 500


@dataclass(frozen=True)
class Arguments:
    texts: Sequence[str]
    """The first goes into the id. One of the others did, if an object has since opened or dropped a connection."""
    digests: dict[str, bytes] = field(default_factory=dict)
    """Of the data that the text leaves out."""
    unreadable: Sequence[Any] = ()
    by_order: bool = False
    """Equal calls are told apart by their order alone, and not by the branch that makes them."""


def read_arguments(
    given: Any, version: int, *, by_order: bool = False, function: Callable[..., Any] | None = None
) -> Arguments:
    """`version` is the format under which the run began. The data that `function` is bound to counts too."""
    writer = Writer()
    texts = [writer.text(given)]
    if version < 2:
        return Arguments(texts, by_order=True)
    if writer.mixed:
        writer = Writer(is_client)
        texts = list(dict.fromkeys([writer.text(given), *texts, Writer(may_become_a_client).text(given)]))
    if not writer.left_out and not _holds_data(function):
        return Arguments(texts, by_order=by_order)
    data = ObjectData([each for each in writer.left_out if not is_ignored(each)])
    digests = data.digests
    if _holds_data(function):
        bound = ObjectData([function], _MOST_VALUES_OF_A_FUNCTION)
        digests.update({f"function{path}": digest for path, digest in bound.digests.items()})
    return Arguments(texts, digests, data.unreadable, by_order and not digests)


def _holds_data(function: Any) -> bool:
    if isinstance(function, types.FunctionType):
        return bool(function.__closure__ or (function.__defaults__ and "<locals>" in function.__qualname__))
    owner = getattr(function, "__self__", function)
    return owner is not None and not isinstance(owner, type | types.ModuleType)
