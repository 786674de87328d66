"""Whether an operator's input equals that of an earlier run, judged by the published schema alone.

The two can differ as text. A run started from Python stores 3 as 3.0 for a float, includes a model's defaults, and
names fields by their names and not their aliases.
"""

from __future__ import annotations

import json
from typing import Any

from layby.control.schema.check import SchemaCheck, usual_spelling
from layby.errors import Unstorable

FIELD_NAME = "x-field"
"""The key under which the schema of a field with an alias gives the field's real name."""


def same_by_schema(check: SchemaCheck, earlier: bytes, given: bytes) -> bool:
    try:
        return _alike(check, check.schema, json.loads(earlier), json.loads(given))
    except (Unstorable, RecursionError):
        return False


def _alike(check: SchemaCheck, schema: Any, earlier: Any, given: Any) -> bool:
    schema = _narrowed(check, schema, given)
    if isinstance(earlier, dict) and isinstance(given, dict):
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        earlier, given = _in_full(earlier, fields), _in_full(given, fields)
        return earlier.keys() == given.keys() and all(
            _alike(check, fields.get(name, others), earlier[name], given[name]) for name in given
        )
    if isinstance(earlier, list) and isinstance(given, list):
        if schema.get("uniqueItems"):
            earlier, given = sorted(earlier, key=json.dumps), sorted(given, key=json.dumps)
        places = dict(enumerate(schema.get("prefixItems", ())))
        return len(earlier) == len(given) and all(
            _alike(check, places.get(place, schema.get("items")), earlier[place], item)
            for place, item in enumerate(given)
        )
    if {type(earlier), type(given)} == {int, float} and schema.get("type") in ("number", "integer"):
        return bool(earlier == given)
    return usual_spelling(schema.get("format"), earlier) == usual_spelling(schema.get("format"), given)


def _narrowed(check: SchemaCheck, schema: Any, value: Any) -> dict[str, Any]:
    """Follow references and unions down to the one type that the value has."""
    if not isinstance(schema, dict):
        return {}
    if "$ref" in schema:
        return _narrowed(check, check.schema.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), value)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        fitting = [choice for choice in choices if check.fits(value, choice)]
        return _narrowed(check, fitting[0], value) if len(fitting) == 1 else {}
    return schema


def _in_full(value: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """The object with its defaults filled in, and with each field under its alias."""
    full = dict(value)
    for name, field in fields.items():
        if name not in full and isinstance(field, dict):
            if field.get(FIELD_NAME) in full and field[FIELD_NAME] not in fields:
                full[name] = full.pop(field[FIELD_NAME])
            elif "default" in field:
                full[name] = field["default"]
    return full


def same_json(one: bytes, other: bytes) -> bool:
    # Compared as text, since in Python 1 equals true and NaN equals nothing.
    return json.dumps(json.loads(one), sort_keys=True) == json.dumps(json.loads(other), sort_keys=True)
