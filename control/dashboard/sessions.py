"""Sessions are cookies signed with the token. Every replica accepts them, and changing the token ends them all."""

from __future__ import annotations

import hmac
import time

from starlette.requests import Request

SESSION_SECONDS = 12 * 3600


class Sessions:
    def __init__(self, token: str) -> None:
        self._token = token.encode(errors="surrogateescape")
        self.required = bool(token)
        # Browsers share cookies among a host's ports, so dashboards with different tokens use different names.
        self.cookie = f"layby-{self._signature('cookie')[:6]}"

    def is_token(self, given: bytes) -> bool:
        return self.required and hmac.compare_digest(given.strip(), self._token)

    def has_bearer(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(given.encode("latin-1"))

    def open(self, name: str) -> str:
        payload = f"{int(time.time()) + SESSION_SECONDS}.{name.encode().hex()}"
        return f"{payload}.{self._signature(payload)}"

    def name_in(self, request: Request) -> str:
        """Who is signed in, or ""."""
        payload, _, signature = request.cookies.get(self.cookie, "").rpartition(".")
        if not self.required or not hmac.compare_digest(signature.encode(), self._signature(payload).encode()):
            return ""
        until, _, name = payload.partition(".")
        return bytes.fromhex(name).decode() if name and int(until) > time.time() else ""

    def _signature(self, text: str) -> str:
        return hmac.new(self._token, text.encode(), "sha256").hexdigest()
