"""The JSON schema that workers publish for an agent's input, so that `layby start` needs no agent code."""

from __future__ import annotations

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from layby.control.schema.same_input import FIELD_NAME


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        factory: Any = schema.get("default_factory")
        return factory() if factory in (list, dict, set, tuple) else super().get_default_value(schema)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        """Accept anything for a type that has no schema, so that the other arguments are still checked."""
        return {}


def input_schema(annotation: Any) -> dict[str, Any]:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        schema = adapter.json_schema(schema_generator=_Generator)
        by_name = adapter.json_schema(schema_generator=_Generator, by_alias=False)
        for title, part in schema.get("$defs", {}).items():
            names = by_name["$defs"][title].get("properties", ())
            for (alias, field), name in zip(part.get("properties", {}).items(), names, strict=False):
                if alias != name:
                    field[FIELD_NAME] = name
        # A default of NaN or infinity would not come back from the store as it went in.
        return dict(json.loads(json.dumps(schema), parse_constant=str))
    except Exception:
        # The schema only lets the command line refuse bad input early. The worker validates the input anyway.
        return {}
