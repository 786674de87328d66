"""A pydantic-ai agent whose scripted model calls three tools at once, then answers."""

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from layby import AsyncContext, Layby
from layby.integrations.pydantic_ai import LaybyDurability
from tests.support.ledger import Ledger

app = Layby()


async def respond(messages, info):
    label = "plan" if len(messages) == 1 else "answer"
    with Ledger().step(label):
        await Ledger().async_barrier(label)
    if label == "plan":
        return ModelResponse([ToolCallPart("write", {"name": name}) for name in "abc"])
    return ModelResponse([TextPart("".join(part.content for part in messages[-1].parts))])


writer = Agent(FunctionModel(respond), capabilities=[LaybyDurability()])


@writer.tool_plain
def write(name: str) -> str:
    with Ledger().step(name):
        Ledger().barrier(name)
    return name.upper()


@app.agent(lane="main")
async def job(ctx: AsyncContext) -> str:
    return (await writer.run("go")).output
