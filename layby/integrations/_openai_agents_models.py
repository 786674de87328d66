"""The Agents SDK's model calls as steps. Their keys go into step ids, so they may never change."""

from __future__ import annotations

import dataclasses
from contextvars import ContextVar
from typing import Any

from agents import Model, ModelProvider, ModelResponse, ModelSettings, Usage
from openai.types.responses import Response
from pydantic import TypeAdapter

from layby.integrations._agent_context import agent_context, async_context
from layby.integrations._step_options import MODEL, StepOptions
from layby.integrations._tracked_step import TrackedStep


@dataclasses.dataclass
class AgentRun:
    options: StepOptions
    first_model_call: str = ""


agent_run: ContextVar[AgentRun | None] = ContextVar("layby_openai_agents", default=None)
"""Set for as long as a durable agent is being run."""

_USAGE = TypeAdapter(Usage)


def active_options() -> StepOptions | None:
    run = agent_run.get()
    return run.options if run and agent_context() else None


def first_model_call() -> str:
    """The id of the first model step of the current `Runner.run`, or "" before that."""
    return run.first_model_call if (run := agent_run.get()) else ""


class StepModel(Model):
    """Makes `get_response` a step, and forwards everything else to the inner model."""

    def __init__(self, inner: Model) -> None:
        self._inner = inner
        # The base class has defaults for these, which would hide the inner model's own.
        for name in vars(Model):
            if not name.startswith(("__", "_abc")) and name != "get_response":
                setattr(self, name, getattr(inner, name))

    @classmethod
    def around(cls, model: Model) -> StepModel:
        return model if isinstance(model, StepModel) else cls(model)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def stream_response(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.stream_response(*args, **kwargs)

    async def get_response(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        tools: list[Any],
        output_schema: Any,
        handoffs: list[Any],
        tracing: Any,
        **others: Any,
    ) -> ModelResponse:
        async def ask() -> ModelResponse:
            return await self._inner.get_response(
                system_instructions=system_instructions,
                input=input,
                model_settings=model_settings,
                tools=tools,
                output_schema=output_schema,
                handoffs=handoffs,
                tracing=tracing,
                **others,
            )

        async def ask_for_data() -> dict[str, Any]:
            return _as_data(await ask())

        if (options := active_options()) is None:
            return await ask()
        offered = {
            tool.name: [getattr(tool, "description", None), getattr(tool, "params_json_schema", None)] for tool in tools
        }
        offered |= {each.tool_name: [each.tool_description, each.input_json_schema] for each in handoffs}
        output = None if output_schema is None or output_schema.is_plain_text() else output_schema.json_schema()
        on_server = [others.get(name) for name in ("prompt", "previous_response_id", "conversation_id")]
        step = options.step(MODEL, [system_instructions, input, offered, output, on_server])
        tracked = TrackedStep(async_context(), step, {}, first_model_call())
        data = await tracked.arun(ask_for_data)
        if run := agent_run.get():
            run.first_model_call = run.first_model_call or tracked.id
        return _from_data(data)


class StepProvider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Model:
        return StepModel.around(self._inner.get_model(model_name))


def _as_data(response: ModelResponse) -> dict[str, Any]:
    data = {field.name: getattr(response, field.name) for field in dataclasses.fields(response)}
    # Unset fields stay unset, or the next request would send them as null.
    output = [item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in response.output]
    output = [{**fields, "type": item.type} for fields, item in zip(output, response.output, strict=True)]
    return {**data, "output": output, "usage": _USAGE.dump_python(response.usage, mode="json")}


def _from_data(data: dict[str, Any]) -> ModelResponse:
    response = ModelResponse(output=[], usage=_USAGE.validate_python(data["usage"]), response_id=data["response_id"])
    # Built as the OpenAI client builds them, without validation: servers send values that its types do not list.
    response.output = Response.construct(output=data["output"]).output
    response.request_id, response.raw_usage = data.get("request_id"), data.get("raw_usage")
    return response
