"""GET and PUT without boto3's machinery, which costs more CPU than the rest of a step together.

It only imitates a request that boto3 has just made with success, using boto3's credentials. Whatever is unusual, be it
a proxy, a redirect, an error or a retry, is left to boto3.
"""

from __future__ import annotations

import functools
import hashlib
import hmac
import http.client
import re
import ssl
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from botocore.utils import get_environ_proxies

_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=[^,]*/\d{8}/([^/]*)/s3/aws4_request")
# Servers close idle connections, S3 after as little as 5 s.
_LONGEST_IDLE = 4.0
CONNECT_TIMEOUT, READ_TIMEOUT = 2, 4


class DirectRoute:
    def __init__(self, url: str, region: str, credentials: Any, tls: Callable[[], ssl.SSLContext]) -> None:
        """A key is appended to `url`."""
        parts = urlsplit(url)
        self._host, self._root = parts.netloc, parts.path
        self._region = region
        self._credentials = credentials
        self._tls = tls() if parts.scheme == "https" else None
        self._idle: deque[tuple[float, http.client.HTTPConnection]] = deque()

    @classmethod
    def like(cls, request: Any, key: str, credentials: Any, tls: Callable[[], ssl.SSLContext]) -> DirectRoute | None:
        """The route that boto3's request for a key took, if it is a plain one."""
        authorization = request.headers.get("Authorization", b"")
        scope = _SCOPE.match(authorization.decode() if isinstance(authorization, bytes) else authorization)
        if scope and request.url.endswith(_escaped(key)) and not get_environ_proxies(request.url):
            return cls(request.url.removesuffix(_escaped(key)), scope[1], credentials, tls)
        return None

    def request(self, method: str, key: str, body: bytes | None = None) -> tuple[int, bytes]:
        """A PUT is create-only. Raises OSError or HTTPException."""
        path = self._root + _escaped(key)
        headers = signed(method, self._host, path, body, self._region, self._credentials.get_frozen_credentials())
        connection = self._connection()
        try:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            answer = reply.status, reply.read()
        except BaseException:
            connection.close()
            raise
        if connection.sock:
            self._idle.append((time.monotonic(), connection))
        return answer

    def _connection(self) -> http.client.HTTPConnection:
        while self._idle:
            try:
                since, connection = self._idle.pop()
            except IndexError:
                break
            if time.monotonic() - since < _LONGEST_IDLE:
                return connection
            connection.close()
        if self._tls:
            connection = http.client.HTTPSConnection(self._host, timeout=CONNECT_TIMEOUT, context=self._tls)
        else:
            connection = http.client.HTTPConnection(self._host, timeout=CONNECT_TIMEOUT)
        connection.connect()
        connection.sock.settimeout(READ_TIMEOUT)
        return connection


def signed(method: str, host: str, path: str, body: bytes | None, region: str, credentials: Any) -> Mapping[str, str]:
    """Headers with Signature Version 4. botocore's signer gives the same, at several times the cost."""
    now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body or b"").hexdigest()
    # The signature needs them in alphabetical order.
    headers = {"host": host, **({"if-none-match": "*"} if method == "PUT" else {})}
    headers.update({"x-amz-content-sha256": digest, "x-amz-date": now})
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names, scope = ";".join(headers), f"{now[:8]}/{region}/s3/aws4_request"
    request = "\n".join([method, path, "", *(f"{name}:{value}" for name, value in headers.items()), "", names, digest])
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = hmac.digest(_signing_key(credentials.secret_key, scope), text.encode(), "sha256").hex()
    parts = f"Credential={credentials.access_key}/{scope}, SignedHeaders={names}, Signature={signature}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {parts}"}


@functools.lru_cache(maxsize=4)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def _escaped(key: str) -> str:
    return quote(key, safe="/~")
