"""The digests that identify a call. Step ids are stored, so the digest of a given call must never change."""

from __future__ import annotations

import hashlib
import hmac
import json
from collections.abc import Sequence
from contextvars import ContextVar

scope: ContextVar[tuple[str, ...]] = ContextVar("layby_scope", default=())

PATH_LENGTH, _DETAIL = 4, 12


class Digests:
    """The digests are keyed by the run's salt, so that they reveal nothing about the arguments."""

    def __init__(self, salt: bytes) -> None:
        # hmac.digest would be slower here: it releases the interpreter's lock, and then has to wait to get it back.
        self._keyed = hmac.new(salt, digestmod="sha256")

    def place_and_groups(self, kind: str, name: str, arguments: Sequence[str]) -> tuple[str, list[str]]:
        """The digest of the call's scope, kind and name, and one of those together with each text of its arguments."""
        place = json.dumps([scope.get(), kind, name])
        return self._of(place.encode()), [self._of(f"{place}\n{text}".encode()) for text in arguments]

    def details(self, parts: dict[str, bytes]) -> str:
        """For each attribute, a short digest of its path and one of its value."""
        paths = ((path.encode(errors="replace"), value) for path, value in parts.items())
        return "".join(
            sorted(self._of(path)[:PATH_LENGTH] + self._of(value)[: _DETAIL - PATH_LENGTH] for path, value in paths)
        )

    def _of(self, data: bytes) -> str:
        keyed = self._keyed.copy()
        keyed.update(data)
        return keyed.hexdigest()


def numbered(digest: str, number: int) -> str:
    """The step id of the nth call of a group, or the position of the nth call at a place."""
    return hashlib.sha256(b"%s%d" % (bytes.fromhex(digest), number)).hexdigest()[:16]


def differences(details: str, other: str) -> set[str]:
    """The paths at which two calls' details differ."""
    return {detail[:PATH_LENGTH] for detail in split(details) ^ split(other)}


def overlap(details: str, other: str) -> bool:
    return bool(split(details) & split(other))


def split(details: str) -> set[str]:
    return {details[start : start + _DETAIL] for start in range(0, len(details), _DETAIL)}
