"""Reads the types that users declared, which decide how their values are stored."""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from layby.checkpoints.values.codec import AsReturned
from layby.checkpoints.values.objects import SDKS, is_sdk_model, unparametrized
from layby.errors import BadInput

_ANSWER_TYPES = ("parse_as", "response_format", "text_format", "output_format")
_result_types: WeakKeyDictionary[FunctionType, Any] = WeakKeyDictionary()


def result_type(function: Callable[..., Any]) -> Any:
    if not isinstance(function, FunctionType):
        return _result_type(function)
    if function not in _result_types:
        _result_types[function] = _result_type(function)
    return _result_types[function]


def call_result_type(function: Callable[..., Any], keywords: Mapping[str, Any]) -> Any:
    """Like `result_type`. For a model SDK's `parse` method, a keyword such as `response_format` completes the type."""
    declared = result_type(function)
    if not isinstance(declared, type) or not is_sdk_model(declared) or not _is_sdk_parse(_innermost(function)):
        return declared
    generic: Any = unparametrized(declared)
    keywords = {**getattr(function, "keywords", {}), **keywords}
    given = (keywords.get(name) for name in _ANSWER_TYPES)
    answer = next((kind for kind in given if isinstance(kind, type) or typing.get_origin(kind)), Any)
    return generic[answer] if len(generic.__pydantic_generic_metadata__["parameters"]) == 1 else declared


def _is_sdk_parse(function: Any) -> bool:
    return _is_from_sdk(function) and function.__name__ == "parse"


def _is_from_sdk(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] in SDKS


def _mock_result_type(mock: Any) -> Any:
    """A mock's result is stored with the type that it has, unless the mocked function is known to be unannotated."""
    if (wrapped := mock._mock_wraps) is not None and mock._mock_return_value is sys.modules["unittest.mock"].DEFAULT:
        return result_type(wrapped)
    signature = getattr(type(mock), "__signature__", None) or mock._spec_signature
    return Any if signature and signature.return_annotation is signature.empty else AsReturned


def _as_mock(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    module = sys.modules.get("unittest.mock")
    # With autospec, a function is replaced by a real function that holds the mock.
    candidates = (function, getattr(function, "mock", None) if inspect.isroutine(function) else None)
    return next((each for each in candidates if module and isinstance(each, module.NonCallableMock)), None)


def _result_type(function: Callable[..., Any]) -> Any:
    if (mock := _as_mock(function)) is not None:
        return _mock_result_type(mock)
    target = _innermost(function)
    if isinstance(target, type):
        return target if hasattr(target, "__pydantic_fields__") or hasattr(target, "__dataclass_fields__") else Any
    declared = resolved(target, getattr(target, "__annotations__", {}).get("return", Any))
    origin = typing.get_origin(declared)
    # Awaiting an SDK's paginator gives its first page, whose type is the last type argument.
    if origin in (Awaitable, Coroutine) or (_is_from_sdk(origin) and hasattr(origin, "__await__")):
        return typing.get_args(declared)[-1]
    return type(None) if declared in (typing.NoReturn, typing.Never) else declared


def resolved(function: Callable[..., Any], annotation: Any) -> Any:
    """Evaluate one annotation. Evaluating all at once would fail if any is imported only for type checkers."""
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
    """The classes and type parameters that a nested function can see. A locally defined result type is usually one."""
    found = {parameter.__name__: parameter for parameter in getattr(function, "__type_params__", ())}
    for place, cell in enumerate(getattr(function, "__closure__", None) or ()):
        try:
            if isinstance(cell.cell_contents, type):
                found[function.__code__.co_freevars[place]] = cell.cell_contents
        except ValueError:
            continue
    return found
