"""What identifies a call. Pure. Step ids are stored, so the digest of a given call may never change."""

from __future__ import annotations

import hashlib
import hmac
import json
from contextvars import ContextVar
from dataclasses import dataclass

scope: ContextVar[tuple[str, ...]] = ContextVar("layby_scope", default=())

_PATH, _DETAIL = 4, 12


@dataclass(eq=False)
class Call:
    id: str
    """It may change while the call is `undecided`."""
    name: str
    position: str
    """The same for the call at the same place in the agent, whatever its arguments."""
    group: str = ""
    """The same for calls with the same scope, name and plain arguments. They are numbered to give their ids."""
    details: str = ""
    """Digests of the data in its other arguments."""
    previous: Previous | None = None
    """What came before it in its branch. None on a thread that the agent has started."""
    by_order: bool = False
    """It is told from equal calls by its order alone."""
    undecided: bool = False
    """The journal has calls of its group, and it is not yet known whether this is one of them."""
    noted: bool = False
    """The journal has its branch and details, or will have them with the next write."""
    lead: float = 0

    @property
    def branch(self) -> str:
        return str(self.previous or "")


@dataclass(frozen=True)
class Previous:
    """Names a branch by its last call. A task that has made none has its creator's name, and a number."""

    call: Call | None
    tasks: str = ""

    def __str__(self) -> str:
        return (self.call.id if self.call else "start") + self.tasks


class Digests:
    """Keyed by the run's salt, so that they give nothing away about arguments."""

    def __init__(self, salt: bytes) -> None:
        # Not hmac.digest, which lets go of the interpreter's lock and then has to queue for it.
        self._keyed = hmac.new(salt, digestmod="sha256")

    def place(self, kind: str, name: str) -> str:
        return self._of(_place(kind, name).encode())

    def group(self, kind: str, name: str, arguments: str) -> str:
        return self._of(f"{_place(kind, name)}\n{arguments}".encode())

    def details(self, parts: dict[str, bytes]) -> str:
        """For each attribute, a short digest of its path and one of its value."""
        paths = ((path.encode(errors="replace"), value) for path, value in parts.items())
        return "".join(sorted(self._of(path)[:_PATH] + self._of(value)[: _DETAIL - _PATH] for path, value in paths))

    def _of(self, data: bytes) -> str:
        keyed = self._keyed.copy()
        keyed.update(data)
        return keyed.hexdigest()


def numbered(digest: str, number: int) -> str:
    """The id of a group's call, or the position of a place's."""
    return hashlib.sha256(b"%s%d" % (bytes.fromhex(digest), number)).hexdigest()[:16]


def differences(details: str, other: str) -> set[str]:
    """The paths at which two calls' details differ."""
    return {detail[:_PATH] for detail in _split(details) ^ _split(other)}


def overlap(details: str, other: str) -> bool:
    return bool(_split(details) & _split(other))


def _split(details: str) -> set[str]:
    return {details[start : start + _DETAIL] for start in range(0, len(details), _DETAIL)}


def _place(kind: str, name: str) -> str:
    return json.dumps([scope.get(), kind, name])
