"""A LangGraph agent whose model asks for three tools at once. A test can hold each call at its barrier."""

import os

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from layby import AsyncContext, Context, Layby
from layby.integrations.langgraph import durable
from tests.support.ledger import Ledger

app = Layby()
SECRET = "sk-not-to-be-stored"


class Model(BaseChatModel):
    _llm_type: str = "scripted"

    def _generate(self, messages, stop=None, **_):
        found = [message.content for message in messages if message.type == "tool"]
        calls = [{"name": "look_up", "args": {"word": word}, "id": f"call-{word}"} for word in "abc"]
        with Ledger().step("answer" if found else "plan"):
            reply = AIMessage(" ".join(found)) if found else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def look_up(word: str) -> str:
    """Look a word up."""
    with Ledger().step(word):
        Ledger().barrier(word)
    return word.upper()


def think(state):
    return {"messages": [Model().invoke(state["messages"])]}


tools = os.environ.get("TOOLS_NODE", "tools")
builder = StateGraph(MessagesState).add_node(think).add_node(tools, ToolNode([look_up]))
builder.add_edge(START, "think").add_edge(tools, "think")
builder.add_conditional_edges("think", tools_condition, {"tools": tools, "__end__": "__end__"})
graph = durable(builder.compile())
CONFIG = {"configurable": {"api_key": SECRET}}


@app.agent(lane="graphs")
def in_threads(ctx: Context) -> str:
    return graph.invoke({"messages": [("user", "Spell it.")]}, CONFIG)["messages"][-1].content


@app.agent(lane="graphs")
async def on_the_loop(ctx: AsyncContext) -> str:
    return (await graph.ainvoke({"messages": [("user", "Spell it.")]}, CONFIG))["messages"][-1].content
