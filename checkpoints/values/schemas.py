"""Adapts pydantic's schema of a declared type, for writing JSON and for reading it."""

from __future__ import annotations

import functools
import operator
import typing
from collections import defaultdict, deque
from contextvars import ContextVar
from types import UnionType
from typing import Annotated, Any

from pydantic import Field, PydanticSchemaGenerationError, TypeAdapter
from pydantic_core import CoreConfig, core_schema
from typing_extensions import TypeAliasType

from layby.checkpoints.values import containers, objects, sets, stand_ins

read_as_any: ContextVar[list[Any] | None] = ContextVar("layby_read_as_any", default=None)
"""While this is a list, reading adds to it each part for which no type is declared."""


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        adapter.rebuild()
        return adapter
    except PydanticSchemaGenerationError:
        annotation = _with_factories(annotation)
        # The alias is there because pydantic takes no settings for a dataclass or a TypedDict itself.
        alias: Any = TypeAliasType
        adapter = TypeAdapter(alias("Value", annotation), config={"arbitrary_types_allowed": True})
        if all(map(stand_ins.is_needed, Adapted(adapter.core_schema, CoreConfig()).arbitrary)):
            return adapter
        # An SDK's method is declared to return a reply or a stream. Only the reply can be stored.
        members = typing.get_args(annotation) if typing.get_origin(annotation) in (typing.Union, UnionType) else ()
        storable = [member for member in members if _has_schema(member)]
        if set(storable) <= {type(None)}:
            raise
        return adapter_for(functools.reduce(operator.or_, storable))


def _with_factories(annotation: Any) -> Any:
    """Give each defaultdict a factory, since pydantic can guess few. The stored details later set the right one."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin not in (*containers.BY_NAME.values(), typing.Union, UnionType):
        return annotation
    inner = tuple(map(_with_factories, arguments))
    if origin is defaultdict:
        key, value = inner or (Any, Any)
        factory = value if isinstance(value, type) and value is not Any else dict
        return origin[key, Annotated[value, Field(default_factory=factory)]]
    return annotation if inner == arguments else (typing.Union if origin is UnionType else origin)[inner]


def _has_schema(annotation: Any) -> bool:
    try:
        adapter_for(annotation)
    except PydanticSchemaGenerationError:
        return False
    return True


class Adapted:
    """A copy of a schema that reads nothing lazily, and whose models add `config` to their own settings."""

    def __init__(self, schema: Any, config: CoreConfig, *, for_json_reading: bool = False) -> None:
        self._config, self._reading = config, for_json_reading
        self.kinds: set[str] = set()
        self.classes: dict[str, type] = {}
        """The classes that the type names, at any depth."""
        self.arbitrary: set[type] = set()
        """The classes in the type for which pydantic has no schema."""
        self.schema = self._copy(schema)

    def _copy(self, node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(self._copy(item) for item in node)
        if getattr(node, "__name__", "") == "import_string" and node.__module__.startswith("pydantic."):
            raise TypeError("reading an ImportString would import whatever the stored data names")
        if type(node) is not dict:
            return node
        kind = node.get("type")
        if not isinstance(kind, str):
            return {name: self._copy(part) for name, part in node.items()}
        self.kinds.add(kind)
        kept = ("default", "metadata", "serialization") if self._reading else ("default", "metadata")
        copy = {name: part if name in kept else self._copy(part) for name, part in node.items()}
        if kind in ("model", "dataclass", "typed-dict"):
            copy["config"] = {**copy.get("config", {}), **self._config}
        elif kind == "generator":
            copy |= {"type": "list", "serialization": _written_as(list, (set, frozenset, tuple, deque))}
        elif kind == "frozenset":
            # pydantic takes AbstractSet to mean frozenset.
            copy.setdefault("serialization", _written_as(frozenset, (set,)))
        elif kind == "enum" and all(type(member.value) is int for member in copy["members"]):
            # As a dict's key the number is written as text, which a plain Enum would not read.
            copy["sub_type"] = "int"
        if kind == "is-instance":
            if not isinstance(copy["cls"], type) or stand_ins.is_needed(copy["cls"]):
                self._note_class(copy["cls"])
                return core_schema.any_schema(ref=copy.get("ref")) if isinstance(copy["cls"], type) else copy
            self.arbitrary.add(copy["cls"])
        elif kind == "json-or-python":
            self.arbitrary -= Adapted(node["python_schema"], self._config).arbitrary if self.arbitrary else set()
        elif kind in ("model", "dataclass", "enum", "call", "named-tuple"):
            self._note_class(copy.get("cls") or copy["function"])
        return _for_reading(copy) if self._reading else copy

    def _note_class(self, kind: Any) -> None:
        for argument in (*typing.get_args(kind), *getattr(kind, "__pydantic_generic_metadata__", {}).get("args", ())):
            self._note_argument(argument)
        if isinstance(kind, type):
            self.classes.setdefault(objects.name_of(kind), kind)

    def _note_argument(self, argument: Any) -> None:
        """Note the classes in a type argument. It may be used by no field, as in Anthropic's `ParsedMessage`."""
        if not isinstance(argument, type) or objects.name_of(argument) not in self.classes:
            try:
                self.classes = Adapted(TypeAdapter(argument).core_schema, self._config).classes | self.classes
            except Exception:
                return


def _written_as(kind: type, others: tuple[type, ...]) -> Any:
    def write(value: Any, handler: Any) -> Any:
        convert = functools.partial(sets.ordered, kind) if kind is frozenset else kind
        return handler(convert(value) if issubclass(type(value), others) else value)

    return core_schema.wrap_serializer_function_ser_schema(write)


def _for_reading(node: Any) -> Any:
    kind, ref = node["type"], node.get("ref")
    inner: Any = {name: part for name, part in node.items() if name != "ref"}
    after: Any
    if kind in ("set", "frozenset"):
        # Read a set as a tuple first. A union would prefer a list to a set, but ranks a tuple like a set.
        items = [node.get("items_schema", core_schema.any_schema())]
        inner = core_schema.tuple_schema(
            items, variadic_item_index=0, min_length=node.get("min_length"), max_length=node.get("max_length")
        )
        after = functools.partial(_as_set, set if kind == "set" else frozenset)
    elif kind == "model":
        after = _with_ordered_fields_set
    elif kind == "any":
        after = _note_as_any
    else:
        return node
    return core_schema.no_info_after_validator_function(after, inner, ref=ref)


def _as_set(kind: type, members: tuple[Any, ...]) -> Any:
    try:
        return sets.from_list(kind, members)
    except TypeError:
        # A union tries its next member only after a ValueError.
        raise ValueError("a set's members must be hashable") from None


def _with_ordered_fields_set(model: Any) -> Any:
    return objects.mark_as_set(model, model.__pydantic_fields_set__)


def _note_as_any(part: Any) -> Any:
    if (noted := read_as_any.get()) is not None:
        noted.append(part)
    return part
