"""Sets that are iterated in the same order in every process.

The order of a plain set of strings depends on the process's hash seed, so a loop over one cannot be replayed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any


def ordered(kind: type, members: Iterable[Any]) -> Any:
    """A `set` or a `frozenset` that is iterated in the order of `members`."""
    return (OrderedFrozenset if issubclass(kind, frozenset) else OrderedSet)(members)


def from_list(kind: type, members: Iterable[Any]) -> Any:
    """As `ordered`, but a plain set where that is enough: numbers have the same hash in every process."""
    listed = list(members)
    return kind(listed) if listed and has_fixed_order(listed) else ordered(kind, listed)


def has_fixed_order(members: Iterable[Any]) -> bool:
    if isinstance(members, _Ordered):
        return True
    # The hash of NaN is its address.
    return all(type(member) in (int, float, bool) and member == member for member in members)


def in_order(members: Any, places: Sequence[int] = ()) -> list[Any]:
    """The members of a set in an order that is the same in every process, and then rearranged by `places`."""
    listed = list(members) if has_fixed_order(members) else sorted(members, key=repr)
    return [listed[place] for place in places] if len(places) == len(listed) else listed


def plain_type(value: Any) -> type:
    return value._plain if isinstance(value, _Ordered) else type(value)


def _keeping_order(name: str) -> Callable[..., Any]:
    def method(self: _Ordered, *others: Any) -> Any:
        result = getattr(self._plain, name)(self, *others)
        if result is NotImplemented:
            return result
        known = itertools.chain(self, *(other for other in others if isinstance(other, _Ordered)))
        kept = ordered(type(others[0] if name.startswith("__r") else self), result)
        kept._order = dict.fromkeys(member for member in known if member in result)
        return kept

    return method


class _Ordered:
    _plain: Any
    _order: dict[Any, None]

    def __iter__(self) -> Iterator[Any]:
        """The original members in their order, then any that were added, sorted by their repr."""
        present: Any = self
        first = [member for member in self._order if member in present]
        if len(first) == len(present):
            return iter(first)
        return iter(first + sorted(self._plain.difference(self, first), key=repr))

    def __repr__(self) -> str:
        listed = ", ".join(map(repr, self))
        if self._plain is set and listed:
            return f"{{{listed}}}"
        return f"{self._plain.__name__}({listed and f'{{{listed}}}'})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


for _name in ("copy", "union", "intersection", "difference", "symmetric_difference"):
    setattr(_Ordered, _name, _keeping_order(_name))
for _name in ("or", "and", "sub", "xor", "ror", "rand", "rsub", "rxor"):
    setattr(_Ordered, f"__{_name}__", _keeping_order(f"__{_name}__"))


class OrderedSet(_Ordered, set[Any]):
    _plain = set

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(members)
        set.__init__(self, self._order)

    def pop(self) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        while True:
            if not self._order:
                self._order = dict.fromkeys(self)
            # Pop from the end, because removing a dict's first key again and again is slow.
            last, _ = self._order.popitem()
            if last in self:
                self.remove(last)
                return last


class OrderedFrozenset(_Ordered, frozenset[Any]):
    _plain = frozenset

    def __new__(cls, members: Iterable[Any] = ()) -> OrderedFrozenset:
        order = dict.fromkeys(members)
        made = super().__new__(cls, order)
        made._order = order
        return made
