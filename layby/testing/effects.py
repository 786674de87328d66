"""Reads, resets and compares an agent's effects: what it did to the fakes that a test gave it."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from layby.errors import BadInput

Effects = list[Any] | dict[Any, Any] | set[Any] | Callable[[], Any]

_SHOWN = 3
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 120


class ObservedEffects:
    def __init__(self, effects: Effects | None, reset: Callable[[], object] | None) -> None:
        if not (effects is None or callable(effects) or isinstance(effects, list | dict | set)):
            raise BadInput(
                "effects must be a list, a dict or a set that the agent's fakes fill, or a function that returns "
                f"what they have done, not a {type(effects).__name__}."
            )
        if reset is not None and not callable(reset):
            raise BadInput(f"reset must be a function, not a {type(reset).__name__}.")
        if callable(effects) and reset is None:
            raise BadInput("Where effects is a function, give reset= too: a function that undoes them between runs.")
        self._effects = effects
        self._reset = reset
        self._initial = None if callable(effects) else _copied(effects)

    def reset(self) -> None:
        effects: Any = self._effects
        if self._initial is not None:
            effects.clear()
            (effects.extend if isinstance(effects, list) else effects.update)(_copied(self._initial))
        if self._reset:
            self._reset()

    def read(self) -> list[Any]:
        seen = self._effects() if callable(self._effects) else self._effects
        if isinstance(seen, Mapping):
            seen = seen.items()
        several = isinstance(seen, Iterable) and not isinstance(seen, str | bytes)
        return [_copied(effect) for effect in (seen if several else [seen])]  # type: ignore[union-attr]


def differences(expected: list[Any], seen: list[Any]) -> list[str]:
    """Describe how two lists of effects differ. Their order is ignored, since parallel steps finish in any order."""
    missing, extra = list(expected), []
    for effect in seen:
        if effect in missing:
            missing.remove(effect)
        else:
            extra.append(effect)
    kinds = {
        "repeated": [effect for effect in extra if effect in expected],
        "added": [effect for effect in extra if effect not in expected],
        "left out": missing,
    }
    return [f"{verb} the effect {_listed(effects)}" for verb, effects in kinds.items() if effects]


def shown(value: Any) -> str:
    return _brief.repr(value)


def _listed(effects: list[Any]) -> str:
    more = len(effects) - _SHOWN
    return ", ".join(map(shown, effects[:_SHOWN])) + (f" and {more} more" if more > 0 else "")


def _copied(value: Any) -> Any:
    """Copy a value so that later changes do not affect it. An object with no equal copy, such as a client, is kept."""
    try:
        duplicate = copy.deepcopy(value)
        if duplicate == value:
            return duplicate
    except (TypeError, copy.Error):
        pass
    return copy.copy(value) if isinstance(value, list | dict | set) else value
