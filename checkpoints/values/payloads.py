"""Users' data inside a record: JSON text, compressed when large and encrypted when there are keys."""

from __future__ import annotations

import base64
import hashlib
import os
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from layby.errors import Damaged

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_COMPRESS_FROM = 4096
_NONCE_BYTES = 12


class Payload(BaseModel, frozen=True):
    """`data` is the JSON itself, or base64 if `zlib` or `key` is set."""

    data: str
    zlib: bool = False
    key: str = ""
    details: Payload | None = None
    """What the JSON leaves out, such as time zones. A reader that shows only the JSON can ignore it."""

    @property
    def size(self) -> int:
        return len(self.data) + (self.details.size if self.details else 0)


class Detailed(bytes):
    """JSON text with its details. `Keyring.pack` stores both, and all other code sees only the text."""

    details: bytes

    @classmethod
    def of(cls, text: bytes, details: bytes) -> bytes:
        if not details:
            return text
        detailed = cls(text)
        detailed.details = details
        return detailed


class Keyring:
    """The first key encrypts; any of them decrypts. With none, payloads are stored in the clear."""

    def __init__(self, keys: Sequence[bytes] = ()) -> None:
        self._ciphers: dict[str, AESGCM] = {}
        if keys:
            from cryptography.hazmat.primitives.ciphers import aead

            self._ciphers = {_key_id(key): aead.AESGCM(key) for key in keys}

    @property
    def key_ids(self) -> list[str]:
        """Short digests that tell the keys apart without revealing them."""
        return list(self._ciphers)

    def pack(self, text: bytes) -> Payload:
        data, compressed = text, False
        if len(text) >= _COMPRESS_FROM:
            smaller = zlib.compress(text, 1)
            # Compressed data is stored as base64, which adds a third, so it must save more than that.
            if len(smaller) * 4 < len(text) * 3:
                data, compressed = smaller, True
        key = next(iter(self._ciphers), "")
        if key:
            nonce = os.urandom(_NONCE_BYTES)
            data = nonce + self._ciphers[key].encrypt(nonce, data, None)
        written = (base64.b64encode(data) if key or compressed else data).decode()
        details = self.pack(text.details) if isinstance(text, Detailed) else None
        return Payload(data=written, zlib=compressed, key=key, details=details)

    def unpack(self, payload: Payload) -> bytes:
        text = self._text(payload)
        return Detailed.of(text, self._text(payload.details)) if payload.details else text

    def _text(self, payload: Payload) -> bytes:
        if not payload.key and not payload.zlib:
            return payload.data.encode()
        try:
            data = base64.b64decode(payload.data, validate=True)
            if payload.key:
                data = self._decrypt(payload.key, data)
            return zlib.decompress(data) if payload.zlib else data
        except (ValueError, zlib.error):
            raise Damaged("Compressed or encrypted data has been altered. Restore it from a copy.") from None

    def _decrypt(self, key: str, data: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        if key not in self._ciphers:
            raise Damaged(f"The data is encrypted with key {key}, which is not in LAYBY_ENCRYPTION_KEYS. Add it.")
        try:
            return self._ciphers[key].decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except InvalidTag:
            raise Damaged(f"Data encrypted with key {key} has been altered. Restore it from a copy.") from None


def _key_id(key: bytes) -> str:
    return hashlib.sha256(b"layby key id\n" + key).hexdigest()[:12]
