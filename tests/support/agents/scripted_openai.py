"""A model for the Agents SDK that makes no request."""

import json

from agents import Model, ModelResponse, Usage, set_trace_processors, set_tracing_disabled
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

set_trace_processors([])
set_tracing_disabled(True)


def call(tool, call_id, **arguments):
    return ResponseFunctionToolCall(type="function_call", name=tool, call_id=call_id, arguments=json.dumps(arguments))


def say(text):
    content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
    return ResponseOutputMessage(type="message", id="message", role="assistant", status="completed", content=content)


class Scripted(Model):
    """Calls `respond` with the outputs of the tools so far, and answers with what it returns."""

    def __init__(self, respond):
        self.respond = respond

    async def get_response(self, system_instructions, input, *args, **kwargs):
        outputs = [item["output"] for item in input if item.get("type") == "function_call_output"]
        return ModelResponse(await self.respond(outputs), Usage(requests=1, total_tokens=7), None)

    def stream_response(self, *args, **kwargs):
        raise AssertionError("The model was asked to stream.")
