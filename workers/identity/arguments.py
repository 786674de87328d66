"""Splits a call's arguments in two.

Plain data goes into the step id, so it must be equal on a replay. The data inside other objects may differ on a replay,
and is used only to tell apart calls whose plain data is equal.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from layby.workers.identity.canonical import Writer
from layby.workers.identity.object_data import ObjectData, is_client, is_ignored, may_become_a_client

_MAX_VALUES_OF_A_FUNCTION = 500


@dataclass(frozen=True)
class Arguments:
    texts: Sequence[str]
    """The canonical text, which goes into the step id, followed by alternatives.

    An earlier execution used one of the alternatives if an object has since opened or closed a connection.
    """
    digests: dict[str, bytes] = field(default_factory=dict)
    """Digests of the objects that the text leaves out, by attribute path."""
    unreadable: Sequence[Any] = ()
    """The objects whose data could not all be digested."""
    by_order: bool = False
    """Equal calls are told apart by their order alone, and not by the branch that makes them."""


def read_arguments(
    given: Any, version: int, *, by_order: bool = False, function: Callable[..., Any] | None = None
) -> Arguments:
    """`version` is the storage format under which the run began. Data that `function` is bound to is digested too."""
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
        bound = ObjectData([function], _MAX_VALUES_OF_A_FUNCTION)
        digests.update({f"function{path}": digest for path, digest in bound.digests.items()})
    return Arguments(texts, digests, data.unreadable, by_order and not digests)


def _holds_data(function: Any) -> bool:
    if isinstance(function, types.FunctionType):
        return bool(function.__closure__ or (function.__defaults__ and "<locals>" in function.__qualname__))
    owner = getattr(function, "__self__", function)
    return owner is not None and not isinstance(owner, type | types.ModuleType)
