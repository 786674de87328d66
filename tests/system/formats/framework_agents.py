"""One agent for each adapter, which both releases can run. Each makes some calls, waits, and makes some more."""

import dataclasses
import datetime
from zoneinfo import ZoneInfo

import agents as sdk
import pydantic_ai as ai
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel
from pydantic_ai.models.function import FunctionModel

from layby import AsyncContext, Layby
from layby.integrations import langgraph, openai_agents
from layby.integrations.pydantic_ai import LaybyDurability
from tests.support.agents.scripted_openai import Scripted, call, say
from tests.support.ledger import Ledger

app = Layby()
celery = app.celery


@dataclasses.dataclass
class Seen:
    words: list


def shout(word: str) -> str:
    """Say it loudly."""
    with Ledger().step(word):
        return word.upper()


class Order(BaseModel):
    due: datetime.datetime
    tags: set[str]
    note: str | None = None


class State(MessagesState):
    order: Order


def plan(state):
    word = state["messages"][0].content
    order = Order(due=datetime.datetime(2030, 7, 1, tzinfo=ZoneInfo("Europe/Paris")), tags={"a", "b", "c"})
    return {
        "order": order,
        "messages": [AIMessage("", tool_calls=[{"name": "shout", "args": {"word": word}, "id": "1"}])],
    }


builder = StateGraph(State).add_sequence([plan, ("tools", ToolNode([shout])), ("end", lambda state: {})])
graph = langgraph.durable(builder.add_edge(START, "plan").compile())


def respond(messages, info):
    said = messages[-1].parts[0].content
    return ai.ModelResponse([ai.ToolCallPart("tool", {"word": said}) if len(messages) == 1 else ai.TextPart(said)])


writer = ai.Agent(FunctionModel(respond), capabilities=[LaybyDurability()])


@writer.tool
def tool(ctx: ai.RunContext, word: str) -> str:
    ctx.deps.words.append(word)
    return shout(word)


@sdk.function_tool
def call_out(context: sdk.RunContextWrapper, word: str) -> str:
    context.context.words.append(word)
    return shout(word)


def clerk(word):
    async def answer(outputs):
        return [say(outputs[0]) if outputs else call("call_out", "1", word=word)]

    return openai_agents.durable(sdk.Agent("clerk", model=Scripted(answer), tools=[call_out]))


@app.agent(lane="main")
async def job(ctx: AsyncContext, framework: str) -> list[str]:
    said = []
    for word in ("one", "two", "three"):
        if framework == "langgraph":
            said.append((await graph.ainvoke({"messages": [("user", word)]}))["messages"][-1].content)
        elif framework == "pydantic-ai":
            said.append((await writer.run(word, deps=Seen([]))).output)
        else:
            said.append((await sdk.Runner.run(clerk(word), word, context=Seen([]))).final_output)
        await ctx.wait_for(word)
    return said
