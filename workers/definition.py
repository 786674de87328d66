"""An agent as a worker knows it: a function, a lane, and the types of its input and result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Generic, NotRequired, ParamSpec, TypeVar

from pydantic import ConfigDict, ValidationError, with_config
from typing_extensions import TypedDict

from layby.checkpoints.codec import Codec, codec_for, explain
from layby.checkpoints.names import check_name
from layby.control.catalog import AgentInfo, agent_key
from layby.control.starting import same_json
from layby.errors import BadInput, Unstorable
from layby.workers import annotations as declared

P = ParamSpec("P")
R = TypeVar("R")

_Parameter = inspect.Parameter


class Definition(Generic[P, R]):
    def __init__(self, function: Callable[..., Any], name: str, lane: str, version: str) -> None:
        self.name = check_name("agent name", name)
        self.lane = check_name("lane name", lane)
        self.version = version and check_name("version", version)
        self.key = agent_key(name, version)
        self.function = function
        self.is_async = declared.is_async(function)
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or parameters[0].kind > _Parameter.POSITIONAL_OR_KEYWORD:
            raise BadInput(f'The agent "{name}" must take a context first, as in: def {name}(ctx: Context, ...).')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(f'The agent "{name}" is a generator. An agent returns one result.')
        if any(each.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD) for each in parameters):
            raise BadInput(f'The agent "{name}" takes * or ** arguments. Name each one, or take a list or a dict.')
        self._signature = inspect.Signature(parameters[1:])

    @cached_property
    def info(self) -> AgentInfo:
        """Raises BadInput if the agent's types cannot be stored."""
        try:
            _ = self.result_codec
            schema = self._input_codec.json_schema()
        except Unstorable as problem:
            raise BadInput(f'The agent "{self.name}" cannot run: {problem}.') from None
        return AgentInfo(name=self.name, version=self.version, lane=self.lane, input_schema=schema)

    @cached_property
    def result_codec(self) -> Codec:
        return codec_for(declared.result_type(self.function))

    def encode_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        try:
            return self.encode_input(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise BadInput(f'The input does not fit "{self.name}": {error}.') from None

    def encode_input(self, arguments: Mapping[str, Any]) -> bytes:
        try:
            return self._input_codec.encode(self._input_codec.validate(arguments))[0]
        except ValidationError as error:
            raise BadInput(f'The input does not fit "{self.name}": {explain(error)}.') from None
        except Unstorable as problem:
            raise BadInput(f'The input of "{self.name}" cannot be stored: {problem}.') from None

    def decode_input(self, text: bytes) -> inspect.BoundArguments:
        bound = self._signature.bind_partial()
        # By alias too: input from the command line follows the published schema, which uses aliases.
        try:
            bound.arguments.update(self._input_codec.decode(text, "its input"))
        except Unstorable:
            bound.arguments.update(self._input_codec.decode(text, "its input", by_alias=True))
        bound.apply_defaults()
        return bound

    def same_input(self, one: bytes, other: bytes) -> bool:
        """Also true where one spells a default out, or the two write a value in different ways."""
        try:
            return same_json(one, other) or same_json(self._in_full(one), self._in_full(other))
        except Unstorable:
            return False

    def _in_full(self, text: bytes) -> bytes:
        return self._input_codec.encode(dict(self.decode_input(text).arguments))[0]

    @cached_property
    def _input_codec(self) -> Codec:
        fields = {}
        for name, parameter in self._signature.parameters.items():
            kind = declared.resolved(self.function, parameter.annotation)
            fields[name] = kind if parameter.default is _Parameter.empty else NotRequired[kind]
        make: Any = TypedDict
        return Codec(with_config(ConfigDict(extra="forbid"))(make(f"{self.name} input", fields)))
