"""`Answer`: a signal's value, with who sent it, why and when."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, NoReturn, TypeVar, get_args, get_origin

from layby.errors import BadInput

T = TypeVar("T")


@dataclass(frozen=True)
class Answer(Generic[T]):
    """What `ctx.wait_for(name, returns=Answer[T])` returns. The sender gives only the value."""

    value: T
    by: str
    reason: str
    at: datetime

    def __bool__(self) -> NoReturn:
        raise TypeError('An Answer is neither true nor false, so that a "no" cannot pass for a "yes". Test its .value.')


def value_type(returns: Any) -> tuple[Any, bool]:
    """The type that the sender must give, and whether the agent asked for an `Answer` around it."""
    if _is_answer(returns):
        return next(iter(get_args(returns)), Any), True
    if any(map(_is_answer, get_args(returns))):
        raise BadInput("Answer must be the outermost type of returns=, as in Answer[bool | None].")
    return returns, False


def _is_answer(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) is Answer
