"""The wrapping of every stored object: a format version, and a digest over its key and exact bytes."""

from __future__ import annotations

import hashlib
import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from layby.checkpoints.store import Store
from layby.errors import Damaged

FORMAT = 1
_VERSION = re.compile(rb'\{\s*"format":\s*(\d{1,9})\b')
_HEAD = re.compile(rb'\{"format":1,"sha256":"([0-9a-f]{64})","body":')

M = TypeVar("M", bound=BaseModel)


def wrap(key: str, body: BaseModel) -> bytes:
    text = body.model_dump_json(exclude_defaults=True).encode()
    return b'{"format":%d,"sha256":"%s","body":%s}' % (FORMAT, _digest(key, text), text)


def unwrap(key: str, data: bytes, model: type[M]) -> M:
    version = _VERSION.match(data)
    if version and int(version[1]) > FORMAT:
        raise Damaged(
            f"The object {key} has format {int(version[1])}, and this Layby reads up to {FORMAT}. Upgrade Layby."
        )
    head = _HEAD.match(data)
    text = data[head.end() : -1] if head else b""
    if not head or not data.endswith(b"}") or head[1] != _digest(key, text):
        raise Damaged(f"The object {key} is corrupt: its bytes do not match its digest. Restore it from a copy.")
    try:
        return model.model_validate_json(text)
    except ValidationError:
        raise Damaged(f"The object {key} holds a record that this Layby does not know. Upgrade Layby.") from None


def load(store: Store, key: str, model: type[M]) -> M | None:
    data = store.read(key)
    return None if data is None else unwrap(key, data, model)


def require(store: Store, key: str, model: type[M]) -> M:
    body = load(store, key, model)
    if body is None:
        raise Damaged(f"The object {key} is missing from the store. Restore it from a copy.")
    return body


def _digest(key: str, text: bytes) -> bytes:
    digest = hashlib.sha256(key.encode() + b"\n")
    digest.update(text)
    return digest.hexdigest().encode()
