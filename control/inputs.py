"""Checks JSON from an operator against a schema that a worker published."""

from __future__ import annotations

import datetime
import json
import uuid
from typing import Any

from pydantic import TypeAdapter, ValidationError

from layby.checkpoints.codec import MAX_VALUE_BYTES
from layby.errors import BadInput

_FORMATS = {
    "date-time": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "duration": datetime.timedelta,
    "uuid": uuid.UUID,
    "base64url": bytes,
}


class SchemaCheck:
    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema
        from referencing import Registry

        formats = jsonschema.FormatChecker(formats=())
        for name, kind in _FORMATS.items():
            adapter: TypeAdapter[Any] = TypeAdapter(kind, config={"val_json_bytes": "base64", "defer_build": True})

            def parses(value: object, adapter: TypeAdapter[Any] = adapter) -> bool:
                return not isinstance(value, str) or adapter.validate_json(json.dumps(value)) is not None

            formats.checks(name, ValidationError)(parses)
        # An empty registry, so that a reference in a schema is never fetched.
        self._validator = jsonschema.Draft202012Validator(schema, format_checker=formats, registry=Registry())

    def encode(self, value: Any, what: str) -> bytes:
        """The value as JSON, or BadInput that starts with `what`."""
        from jsonschema.exceptions import best_match

        try:
            problem = best_match(self._validator.iter_errors(value))
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
            TypeAdapter(Any).validate_json(text)
        except (RecursionError, ValidationError):
            raise BadInput(f"{what}: it is nested too deeply.") from None
        except UnicodeEncodeError:
            raise BadInput(f"{what}: it holds text that is not valid Unicode.") from None
        if problem:
            place = ".".join(map(str, problem.absolute_path))
            raise BadInput(f"{what}: {f'{place}: ' if place else ''}{problem.message[:300]}.")
        if len(text) > MAX_VALUE_BYTES:
            raise BadInput(f"{what}: it is larger than {MAX_VALUE_BYTES // 2**20} MiB.")
        return text
