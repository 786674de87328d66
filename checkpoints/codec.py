"""Turns values into JSON and back by their declared types. Nothing here reads a type from stored data."""

from __future__ import annotations

import functools
import json
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import CoreConfig, SchemaSerializer, SchemaValidator

from layby.checkpoints import fidelity
from layby.errors import Unstorable

MAX_VALUE_BYTES = 256 * 2**20

# pydantic's defaults refuse binary bytes and turn NaN into null.
_LOSSLESS = CoreConfig(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_TOO_DEEP = "it is nested more than 200 levels deep"
_PLAINER_WORDS = {
    "Maximum serialization depth": _TOO_DEEP,
    "recursion limit exceeded": _TOO_DEEP,
    "Circular reference": "it contains itself",
    "surrogates not allowed": "its text holds a lone surrogate, which is not Unicode; replace it or use bytes",
}


class Codec:
    def __init__(self, annotation: Any) -> None:
        self.type_name = annotation.__name__ if isinstance(annotation, type) else str(annotation)
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self._adapter.rebuild()
            self._kinds: set[str] = set()
            schema = self._adapted(self._adapter.core_schema, _LOSSLESS)
            self._validator = SchemaValidator(schema, _LOSSLESS, _use_prebuilt=False)
            self._serializer = SchemaSerializer(schema, _LOSSLESS, _use_prebuilt=False)
        except Exception as error:
            raise Unstorable(f"the type {self.type_name} has no JSON form ({_first_sentence(error)})") from None

    def encode(self, value: Any) -> tuple[bytes, Any]:
        """The JSON, and the value that reading it back gives."""
        what = f"a value of type {type(value).__name__}"
        if (lazy := fidelity.find_iterator(value)) is not None:
            why = "it" if lazy is value else f"its {type(lazy).__name__}"
            raise Unstorable(f"{what} cannot be stored ({why} can be read only once; read it into a list first)")
        text = self._to_json(value, what)
        if len(text) > MAX_VALUE_BYTES:
            raise Unstorable(
                f"{what} takes {len(text) / 2**20:.0f} MiB as JSON, and the limit is {MAX_VALUE_BYTES // 2**20} MiB"
            )
        decoded = self.decode(text, what)
        altered = False
        for before, after in fidelity.differences(value, decoded):
            if loss := fidelity.loss(before, after):
                raise Unstorable(f"{what} {loss}")
            altered = altered or fidelity.was_altered(before, after)
        # A serializer that rounds changes a value once, by design. This catches what changes it on every read.
        if altered and self._to_json(decoded, what) != text:
            raise Unstorable(f"{what} changes each time it is read; make its validators leave valid data as it is")
        return text, decoded

    def decode(self, text: bytes, what: str = "the stored value", *, by_alias: bool = False) -> Any:
        try:
            return self._validator.validate_json(text, by_alias=by_alias, by_name=True)
        except Exception as error:
            why = _in_plainer_words(explain(error))
            raise Unstorable(f"{what} cannot be read as {self.type_name} ({why})") from None

    def validate(self, value: Any) -> Any:
        """Coerce a Python value to the type, or raise pydantic's ValidationError."""
        return self._python_validator.validate_python(value)

    def json_schema(self) -> dict[str, Any]:
        try:
            return self._adapter.json_schema()
        except Exception:
            # Only a courtesy to the command line: the worker validates again.
            return {}

    @functools.cached_property
    def _python_validator(self) -> TypeAdapter[Any] | SchemaValidator:
        if "generator" not in self._kinds:
            return self._adapter
        return SchemaValidator(self._adapted(self._adapter.core_schema, CoreConfig()), _use_prebuilt=False)

    def _to_json(self, value: Any, what: str) -> bytes:
        try:
            return self._serializer.to_json(value, by_alias=False, round_trip=True, warnings="error")
        except Exception as error:
            unknown = "unknown type" in str(error) or "Unexpected" not in str(error)
            why = _in_plainer_words(_first_sentence(error)) if unknown else f"it is not the declared {self.type_name}"
            raise Unstorable(f"{what} cannot be stored ({why})") from None

    def _adapted(self, node: Any, config: CoreConfig) -> Any:
        """A copy of a schema that reads nothing lazily, and whose models add `config` to their own settings."""
        if type(node) in (list, tuple):
            return type(node)(self._adapted(item, config) for item in node)
        if getattr(node, "__name__", "") == "import_string" and node.__module__.startswith("pydantic."):
            raise TypeError("reading an ImportString would import whatever the stored data names")
        if type(node) is not dict:
            return node
        kind = node.get("type")
        if not isinstance(kind, str):
            return {name: self._adapted(part, config) for name, part in node.items()}
        self._kinds.add(kind)
        copy = {
            name: part if name in ("default", "metadata") else self._adapted(part, config)
            for name, part in node.items()
        }
        if kind in ("model", "dataclass", "typed-dict"):
            copy["config"] = {**copy.get("config", {}), **config}
        elif kind == "generator":
            copy["type"] = "list"
        elif kind == "enum" and all(type(member.value) is int for member in copy["members"]):
            # As a dict's key the number is written as text, which a plain Enum would not read.
            copy["sub_type"] = "int"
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


def _in_plainer_words(problem: str) -> str:
    return next((words for sign, words in _PLAINER_WORDS.items() if sign in problem), problem)
