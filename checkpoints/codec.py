"""Turns values into JSON and back by their declared types. Nothing here reads a type from stored data."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import CoreConfig, SchemaSerializer, SchemaValidator

from layby.errors import Unstorable

MAX_VALUE_BYTES = 256 * 2**20

# pydantic's defaults refuse binary bytes and turn NaN into null.
_LOSSLESS = CoreConfig(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_MASK = b'"**********"'


class Codec:
    def __init__(self, annotation: Any) -> None:
        self.type_name = annotation.__name__ if isinstance(annotation, type) else str(annotation)
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self._adapter.rebuild()
            self._untyped_parts = False
            schema = self._made_lossless(self._adapter.core_schema)
            self._validator = SchemaValidator(schema, _LOSSLESS, _use_prebuilt=False)
            self._serializer = SchemaSerializer(schema, _LOSSLESS, _use_prebuilt=False)
        except Exception as error:
            raise Unstorable(f"the type {self.type_name} has no JSON form ({_first_sentence(error)})") from None

    def encode(self, value: Any) -> tuple[bytes, Any]:
        """The JSON, and the value that reading it back gives."""
        kind = type(value).__name__
        try:
            text = self._serializer.to_json(value, by_alias=False, round_trip=True, warnings="error")
        except Exception as error:
            unknown = "unknown type" in str(error) or "Unexpected" not in str(error)
            why = _first_sentence(error) if unknown else f"it is not the declared {self.type_name}"
            raise Unstorable(f"a value of type {kind} cannot be stored ({why})") from None
        if len(text) > MAX_VALUE_BYTES:
            raise Unstorable(
                f"a value of type {kind} takes {len(text) / 2**20:.0f} MiB as JSON, "
                f"and the limit is {MAX_VALUE_BYTES // 2**20} MiB"
            )
        decoded = self.decode(text, f"a value of type {kind}")
        if _MASK in text and _count(value, (Secret, SecretStr, SecretBytes)):
            raise Unstorable(f"a value of type {kind} holds a pydantic secret, which would be stored as stars")
        if self._untyped_parts and _count(value, (bytes, bytearray)) > _count(decoded, (bytes, bytearray)):
            raise Unstorable(f"a value of type {kind} holds bytes that no annotation declares")
        return text, decoded

    def decode(self, text: bytes, what: str = "the stored value", *, by_alias: bool = False) -> Any:
        try:
            return self._validator.validate_json(text, by_alias=by_alias, by_name=True)
        except Exception as error:
            raise Unstorable(f"{what} cannot be read as {self.type_name} ({explain(error)})") from None

    def validate(self, value: Any) -> Any:
        """Coerce a Python value to the type, or raise pydantic's ValidationError."""
        return self._adapter.validate_python(value)

    def json_schema(self) -> dict[str, Any]:
        try:
            return self._adapter.json_schema()
        except Exception:
            # Only a courtesy to the command line: the worker validates again.
            return {}

    def _made_lossless(self, node: Any) -> Any:
        """A copy of a schema whose models, which keep settings of their own, use ours too."""
        if type(node) in (list, tuple):
            return type(node)(self._made_lossless(item) for item in node)
        if type(node) is not dict:
            return node
        kind = node.get("type")
        opaque = ("default", "metadata") if isinstance(kind, str) else ()
        copy = {name: part if name in opaque else self._made_lossless(part) for name, part in node.items()}
        if kind in ("model", "dataclass", "typed-dict"):
            copy["config"] = {**copy.get("config", {}), **_LOSSLESS}
        self._untyped_parts |= kind == "any"
        return copy


def codec_for(annotation: Any) -> Codec:
    try:
        hash(annotation)
    except TypeError:
        return Codec(annotation)
    return _cached(annotation, repr(annotation))


@functools.lru_cache(maxsize=1024)
def _cached(annotation: Any, spelling: str) -> Codec:
    # The spelling is part of the key because `A | B` equals `B | A`, yet they decode differently.
    return Codec(annotation)


def plain(text: bytes) -> Any:
    """Stored JSON as plain data, for readers that have no agent code."""
    return json.loads(text)


def explain(error: Exception) -> str:
    """A validation error on one line, without the input, which may be secret or huge."""
    if not isinstance(error, ValidationError):
        return type(error).__name__
    problems = error.errors(include_input=False, include_url=False)[:3]
    return "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ") for item in problems)


def _first_sentence(error: Exception) -> str:
    return str(error).split("\n")[0].split(". ")[0][:200]


def _count(value: Any, kinds: tuple[type, ...]) -> int:
    return sum(isinstance(part, kinds) for part in _parts(value))


def _parts(value: Any) -> Iterator[Any]:
    pending, seen = [value], set()
    while pending:
        part = pending.pop()
        if isinstance(part, str | int | float) or id(part) in seen:
            continue
        if isinstance(part, dict):
            pending += part.values()
        elif isinstance(part, list | tuple | set | frozenset):
            pending += part
        elif isinstance(part, BaseModel):
            pending += (item for _, item in part)
        elif dataclasses.is_dataclass(part):
            pending += (getattr(part, field.name, None) for field in dataclasses.fields(part))
        else:
            yield part
            continue
        seen.add(id(part))
