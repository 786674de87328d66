"""What identifies a call. Pure. Step ids are stored, so the digest of a given call may never change."""

from __future__ import annotations

import hashlib
import hmac
import json
from contextvars import ContextVar

scope: ContextVar[tuple[str, ...]] = ContextVar("layby_scope", default=())

_PATH, _DETAIL = 4, 12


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
