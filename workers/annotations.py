"""Reads the types that users declared, which decide how their values are stored."""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections.abc import Awaitable, Callable, Coroutine
from types import FunctionType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from layby.errors import BadInput

_result_types: WeakKeyDictionary[FunctionType, Any] = WeakKeyDictionary()


def result_type(function: Callable[..., Any]) -> Any:
    if not isinstance(function, FunctionType):
        return _result_type(function)
    if function not in _result_types:
        _result_types[function] = _result_type(function)
    return _result_types[function]


def _result_type(function: Callable[..., Any]) -> Any:
    target = _innermost(function)
    if isinstance(target, type):
        return target if hasattr(target, "__pydantic_fields__") or hasattr(target, "__dataclass_fields__") else Any
    declared = resolved(target, getattr(target, "__annotations__", {}).get("return", Any))
    if typing.get_origin(declared) in (Awaitable, Coroutine):
        return typing.get_args(declared)[-1]
    return type(None) if declared in (typing.NoReturn, typing.Never) else declared


def resolved(function: Callable[..., Any], annotation: Any) -> Any:
    """One annotation at a time, so that a name which exists only for type checkers spoils no other."""
    if annotation is inspect.Parameter.empty:
        return Any
    if isinstance(annotation, type):
        return annotation
    function = _innermost(function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, names, _enclosed(function), include_extras=True)["value"]
    except Exception as error:
        raise BadInput(
            f"The annotation {annotation!r} of {getattr(function, '__name__', 'a function')} cannot be resolved "
            f"({error}). Define the type at the top level of its module, or give it as Step(returns=...)."
        ) from None


def is_async(function: Callable[..., Any]) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _innermost(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, type):
        return function
    function = inspect.unwrap(function)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def _enclosed(function: Any) -> dict[str, Any]:
    """The variables that a nested function closes over. A locally defined result type is usually one."""
    found = {parameter.__name__: parameter for parameter in getattr(function, "__type_params__", ())}
    for place, cell in enumerate(getattr(function, "__closure__", None) or ()):
        try:
            if isinstance(cell.cell_contents, type):
                found[function.__code__.co_freevars[place]] = cell.cell_contents
        except ValueError:
            continue
    return found
