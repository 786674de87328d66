"""Runs a Lua script on a pooled connection. redis-py's own path costs more CPU than the server's work."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from redis import ConnectionPool
from redis.exceptions import NoScriptError


class Script:
    def __init__(self, source: str, key: str) -> None:
        self._whole = _packed(["EVAL", source, 1, key])
        self._by_digest = _packed(["EVALSHA", hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), 1, key])

    def run(self, pool: ConnectionPool, arguments: Sequence[str | float]) -> Any:
        """It is never sent twice unless the server has said that it did not run."""
        count, rest = b"*%d\r\n" % (4 + len(arguments)), _packed(arguments)
        connection: Any = pool.get_connection()
        try:
            try:
                connection.send_packed_command([count + self._by_digest + rest], check_health=False)
                return connection.read_response()
            except NoScriptError:
                connection.send_packed_command([count + self._whole + rest], check_health=False)
                return connection.read_response()
        finally:
            pool.release(connection)


def _packed(parts: Sequence[str | float]) -> bytes:
    return b"".join([b"$%d\r\n%s\r\n" % (len(data), data) for data in [str(part).encode() for part in parts]])
