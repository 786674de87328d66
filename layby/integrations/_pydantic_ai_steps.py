"""Runs pydantic-ai's durable operations as steps. Names and keys go into step ids, so they may never change."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai import durable_exec as seam
from pydantic_ai.durable_exec._model_error_codec import decode_model_error, encode_model_error
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelMessage

from layby.errors import StepFailed
from layby.integrations._boundary import MODEL, StepOptions, ambient, async_context
from layby.workers.steps import Step, current_step, running_step

_NAMER = seam.JournalOperationNamer("agent")
# What the model reads. Timestamps and the like differ on every replay.
_PART_FIELDS = ("part_kind", "content", "tool_name", "tool_call_id", "args")


class ModelCallFailed(Exception):
    """A model's last error, as JSON. Fallbacks and hooks need its class and fields on a replay too."""


class StepBackend(seam.DurableOperationBackend[dict[str, Any]]):
    def __init__(self, options: StepOptions) -> None:
        self._options = options

    def bind(self, operation: seam.DurableOperation[Any, Any, Any]) -> seam.BoundDurableOperation[Any, Any, Any]:
        return _AsStep(operation, self._options)

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> dict[str, Any]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        step = running_step.get()
        return step.attempt if step else 1


@dataclass
class _AsStep(seam.BoundDurableOperation[Any, Any, Any]):
    _operation: seam.DurableOperation[Any, Any, Any]
    _options: StepOptions

    @property
    def operation(self) -> seam.DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        operation = self._operation
        if ambient() is None:
            return await operation.handler(params)
        step = self._options.step(_name(operation.operation_id, params), _key(params))

        async def body() -> Any:
            try:
                with seam.durable_unit_scope():
                    return operation.result_codec.dump(await operation.handler(params))
            except ModelAPIError as error:
                if _will_retry(step, error) or (encoded := encode_model_error(error)) is None:
                    raise
                raise ModelCallFailed(json.dumps(encoded)) from error

        try:
            stored = await async_context().step(step, body)
        except StepFailed as failure:
            if failure.type_name == ModelCallFailed.__name__ and (error := _rebuilt(failure.message)):
                raise error from failure
            raise
        return operation.result_codec.load(stored)


def _will_retry(step: Step, error: Exception) -> bool:
    return step.retry is not None and current_step().attempt < step.retry.attempts and isinstance(error, step.retry.on)


def _rebuilt(message: str) -> ModelAPIError | None:
    try:
        return decode_model_error(json.loads(message))
    except ValueError:
        return None


def _name(operation: seam.DurableOperationId, params: Any) -> str:
    if isinstance(operation, seam.ModelRequestId):
        return MODEL
    if isinstance(operation, seam.ToolsetCallToolId):
        return str(params.name)
    return _NAMER.operation_name(operation).removeprefix("agent__")


def _key(params: Any) -> list[Any]:
    if isinstance(params, seam.ModelRequestParams):
        offer = params.model_request_parameters
        tools = {
            tool.name: [tool.description, tool.parameters_json_schema]
            for tool in (*offer.function_tools, *offer.output_tools)
        }
        output = offer.output_object.json_schema if offer.output_object else None
        instructions = [part.content for part in offer.instruction_parts or ()]
        return [instructions, [_said(message) for message in params.messages], tools, output]
    if isinstance(params, seam.ToolsetCallToolParams | seam.DynamicToolsetCallToolParams):
        # Not the validated arguments, whose defaults may be random. The model's step pins those that it sent.
        return [params.name, params.ctx.tool_call_id, params.ctx.run_id, params.ctx.run_step]
    context = getattr(params, "run_context", None) or getattr(params, "ctx", None)
    place = [context.run_id, context.run_step, context.tool_call_id] if context else []
    if isinstance(params, seam.CapabilityOperationParams):
        return [place, {name: value for name, value in params.arguments.items() if isinstance(value, str | int)}]
    return [place]


def _said(message: ModelMessage) -> list[Any]:
    parts = [[getattr(part, field, None) for field in _PART_FIELDS] for part in message.parts]
    return [getattr(message, "instructions", None), parts]
