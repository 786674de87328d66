"""Graphs that use LangGraph's other features. Each notes the work that it really does in `done`."""

import operator
from typing import Annotated, TypedDict

from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from layby import current_step
from layby.integrations.langgraph import durable

done = []


class Finding(BaseModel):
    text: str


class Notes(TypedDict):
    notes: Annotated[list[Finding | str], operator.add]


def chain(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


def note(text):
    done.append(text)
    return {"notes": [Finding(text=text)]}


def fan_out():
    def route(state):
        done.append("route")
        return [Send("inner", {"notes": []})] * 3

    def search(state):
        return note(current_step().idempotency_key)

    def leave(state):
        return Command(graph=Command.PARENT, goto="last", update=note("leave"))

    builder = StateGraph(Notes).add_node("inner", chain(Notes, search)).add_conditional_edges(START, route)
    builder.add_node("exit", chain(Notes, leave)).add_edge("inner", "exit").add_node("last", lambda _: note("last"))
    return durable(builder.compile())


def trimming():
    def reply(state):
        state["messages"].append(("ai", "draft"))
        return state

    def trim(state):
        return {"messages": [*(RemoveMessage(each.id) for each in state["messages"]), ("ai", "summary")]}

    return durable(chain(MessagesState, reply, trim))


def two_model_calls():
    model = durable(FakeListChatModel(responses=["one", "two", "a repeat"]))

    def debate(state):
        return {"notes": [model.invoke("Argue.").content, model.invoke("Argue.").content]}

    return durable(chain(Notes, debate), inline=["debate"])


def flaky(error):
    def fetch(state):
        done.append(current_step().attempt)
        if len(done) < 3:
            raise error
        return {"notes": ["fetched"]}

    policy = RetryPolicy(initial_interval=0.001, retry_on=lambda error: isinstance(error, ConnectionError))
    return durable(StateGraph(Notes).add_node(fetch, retry_policy=policy).add_edge(START, "fetch").compile())


def asking():
    def pay(amount: int) -> str:
        """Pay, if a person agrees."""
        return f"paid {interrupt({'amount': amount}, response_schema=int)}"

    def plan(state):
        calls = [{"name": "pay", "args": {"amount": interrupt("How much?")}, "id": "1"}]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    builder = StateGraph(MessagesState).add_sequence([plan, ("tools", ToolNode([pay]))])
    return durable(builder.add_edge(START, "plan").compile())


def asking_from_inside():
    def ask(state):
        return {"notes": [interrupt("Well?")]}

    def outer(state):
        return chain(Notes, ask).invoke(state)

    return durable(chain(Notes, outer))


def returning(value, **options):
    def make(state):
        return {"notes": [value]}

    return durable(chain(Notes, make), **options)
