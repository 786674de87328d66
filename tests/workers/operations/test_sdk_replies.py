"""Methods of the openai and anthropic SDKs as steps. Their requests go to a function, not to a server."""

import json

import anthropic
import httpx2
import openai
import pytest
from pydantic import BaseModel

from layby import AsyncContext, Context, RunFailed
from tests.support.inline import pause, through_every_pause

ASK = {"model": "m", "messages": [{"role": "user", "content": "How often do tides turn?"}]}
ANSWER = '{"times": 2}'
CALL = {"id": "t", "type": "function", "function": {"name": "look", "arguments": "{}"}}
CHOICE = {
    "index": 0,
    "finish_reason": "stop",
    "message": {"role": "assistant", "content": ANSWER, "tool_calls": [CALL]},
}
COMPLETION = {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [CHOICE], "new": [1]}
# As from a compatible server: fields are missing, and one has a value that the SDK does not list.
IRREGULAR = {"model": "m", "choices": [{"finish_reason": "eos", "message": {"role": "assistant", "content": ANSWER}}]}
OUTPUT = {"id": "o", "type": "message", "role": "assistant", "status": "completed"}
RESPONSE = {
    **{"id": "r", "object": "response", "created_at": 1, "model": "m", "parallel_tool_calls": True},
    **{"tool_choice": "auto", "tools": [], "text": {"format": {"type": "json_schema", "name": "n", "schema": {}}}},
    "output": [{**OUTPUT, "content": [{"type": "output_text", "text": ANSWER, "annotations": []}]}],
}
MESSAGE = {
    **{"id": "a", "type": "message", "role": "assistant", "model": "m", "stop_reason": "tool_use"},
    "content": [{"type": "text", "text": ANSWER}, {"type": "tool_use", "id": "t", "name": "look", "input": {"a": 1}}],
    "usage": {"input_tokens": 1, "output_tokens": 2},
}
NEWER_MESSAGE = {**MESSAGE, "stop_reason": "tired", "content": [*MESSAGE["content"], {"type": "song", "bars": 4}]}
MODELS = {"object": "list", "data": [{"id": "m", "object": "model", "created": 1, "owned_by": "me"}]}
VECTORS = {"object": "list", "model": "m", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}]}


class Tides(BaseModel):
    times: int
    note: str = ""


def method_of(kind, path, body, requests):
    def answer(request):
        requests.append(request)
        return httpx2.Response(200, json=body, headers={"x-request-id": "req_1", "request-id": "req_1"})

    http = httpx2.AsyncClient if kind.__name__.startswith("Async") else httpx2.Client
    found = kind(
        api_key="none", base_url="http://127.0.0.1:9", http_client=http(transport=httpx2.MockTransport(answer))
    )
    for name in path.split("."):
        found = getattr(found, name)
    return found


def observed(value):
    if isinstance(value, BaseModel):
        kind = type(value).__name__.partition("[")[0].replace("AsyncPage", "SyncPage")
        held = {name: observed(part) for name, part in BaseModel.__iter__(value)}
        return [kind, held, sorted(value.model_fields_set), getattr(value, "_request_id", None)]
    return [observed(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("sdk", "path", "body", "request_"),
    [
        ("OpenAI", "chat.completions.create", COMPLETION, ASK),
        ("OpenAI", "chat.completions.create", IRREGULAR, ASK),
        ("OpenAI", "chat.completions.parse", COMPLETION, {**ASK, "response_format": Tides}),
        ("OpenAI", "chat.completions.parse", IRREGULAR, {**ASK, "response_format": Tides}),
        ("OpenAI", "chat.completions.parse", COMPLETION, ASK),
        ("OpenAI", "responses.create", RESPONSE, {"model": "m", "input": "Tides?"}),
        ("OpenAI", "responses.parse", RESPONSE, {"model": "m", "input": "Tides?", "text_format": Tides}),
        ("OpenAI", "embeddings.create", VECTORS, {"model": "m", "input": "tide"}),
        ("OpenAI", "models.list", MODELS, {}),
        ("Anthropic", "messages.create", MESSAGE, {**ASK, "max_tokens": 9}),
        ("Anthropic", "messages.create", NEWER_MESSAGE, {**ASK, "max_tokens": 9}),
        ("Anthropic", "messages.parse", MESSAGE, {**ASK, "max_tokens": 9, "output_format": Tides}),
        ("Anthropic", "beta.messages.create", MESSAGE, {**ASK, "max_tokens": 9}),
    ],
)
@pytest.mark.parametrize("prefix", ["", "Async"])
def test_a_bound_method_is_a_step_whose_reply_comes_back_the_same(app, prefix, sdk, path, body, request_):
    module, requests, seen = openai if sdk == "OpenAI" else anthropic, [], []
    expected = observed(method_of(getattr(module, sdk), path, body, [])(**request_))
    method = method_of(getattr(module, prefix + sdk), path, body, requests)

    @app.agent(lane="main")
    async def ask(ctx: AsyncContext):
        seen.append(observed(await ctx.step("ask", method, **request_)))
        await ctx.step("pause", pause, app)
        await ctx.step("last", lambda: None)

    run = ask.start()
    through_every_pause(app)
    run.result(0)
    assert seen == [expected, expected]
    assert len(requests) == 1


@pytest.mark.parametrize("body", [COMPLETION, IRREGULAR])
def test_a_reply_without_a_declared_type_is_plain_data(app, body):
    method = method_of(openai.OpenAI, "chat.completions.create", body, [])

    @app.agent(lane="main")
    def ask(ctx: Context):
        return json.loads(ctx.step("ask", lambda: method(**ASK))["choices"][0]["message"]["content"])

    run = ask.start()
    through_every_pause(app)
    assert run.result(0) == {"times": 2}


@pytest.mark.parametrize(("path", "options"), [("create", {"stream": True}), ("stream", {})])
def test_a_stream_is_refused_with_advice(app, path, options):
    method = method_of(openai.OpenAI, f"chat.completions.{path}", COMPLETION, [])

    @app.agent(lane="main")
    def ask(ctx: Context):
        ctx.step("ask", method, **ASK, **options)

    run = ask.start()
    through_every_pause(app)
    with pytest.raises(RunFailed, match=r'"ask".*Stream.*read it') as refusal:
        run.result(0)
    assert len(refusal.value.reason) <= 240
