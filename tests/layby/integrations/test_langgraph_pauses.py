"""LangGraph by itself, under Layby, and with a pause after every step. The caller must see no difference."""

import dataclasses
import json
import operator
import os
import random
import subprocess
import sys
import threading
from typing import Annotated, Any, TypedDict

import pytest

from layby.errors import Unstorable
from tests.layby.integrations.framework_runs import in_another_order_on_each_pass, passes, same_in_every_way
from tests.support.agents.baskets import Basket, filled
from tests.support.agents.graph_values import TYPES, Patch, Urgent, described, some_value
from tests.support.fleet import ROOT

both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


class State(TypedDict):
    notes: Annotated[list, operator.add]
    thing: Any


class Counter:
    count = 0


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)


def chain(*nodes, state=State, **options):
    from langgraph.graph import START, StateGraph

    from layby.integrations.langgraph import durable

    builder = StateGraph(state).add_sequence([(f"n{at}", node) for at, node in enumerate(nodes)])
    return durable(builder.add_edge(START, "n0").compile(), **options)


def invoking(mode, graph, given, seen):
    """Gives `seen(state, basket)`, where the basket is the graph's context."""

    def in_threads(ctx):
        return seen(graph.invoke(given(), context=(basket := Basket())), basket)

    async def on_the_loop(ctx):
        return seen(await graph.ainvoke(given(), context=(basket := Basket())), basket)

    return in_threads if mode == "sync" else on_the_loop


@both_modes
def test_edits_to_the_context_and_to_an_object_in_the_state_are_kept(mode):
    calls = []

    def shop(state, runtime):
        calls.append("shop")
        state["thing"].count += 1
        return {"notes": [runtime.context.add(str(state["thing"].count))]}

    main = invoking(
        mode, chain(shop, shop, shop), lambda: {"thing": Counter()}, lambda state, basket: (state["notes"], basket)
    )

    assert same_in_every_way(main, calls)[1] == filled(*"123")


@both_modes
def test_a_nodes_edits_to_its_copy_of_a_message_have_no_effect(mode):
    from langchain_core.messages import HumanMessage
    from langgraph.graph import MessagesState

    def screen(state):
        state["messages"][0].content.append("screened")
        state["messages"][0].additional_kwargs["by"]["screen"] = True
        return {"messages": [("ai", "On its way.")]}

    def given():
        return {"messages": [HumanMessage(["Where?"], additional_kwargs={"by": {}})]}

    main = invoking(mode, chain(screen, screen, state=MessagesState), given, lambda state, _: state["messages"][0])

    for message in passes(main, pausing=False) + passes(main, pausing=True):
        assert (message.content, message.additional_kwargs) == (["Where?"], {"by": {}})


@both_modes
def test_the_edits_of_parallel_tools_to_the_state_and_the_context_are_kept(mode):
    from langchain_core.messages import AIMessage
    from langgraph.graph import MessagesState
    from langgraph.prebuilt import ToolNode, ToolRuntime

    calls = []

    class Shop(MessagesState):
        shelf: dict

    def plan(state):
        return {"messages": [AIMessage("", tool_calls=[{"name": "buy", "args": {"what": n}, "id": n} for n in "abc"])]}

    def buy(what: str, runtime: ToolRuntime[Any, Any]) -> str:
        """Buy it."""
        calls.append(what)
        runtime.state["shelf"][what] = True
        runtime.context.add("box")
        return what

    graph = chain(plan, ToolNode([buy]), lambda state: {"messages": [str(sorted(state["shelf"]))]}, state=Shop)
    main = invoking(mode, graph, lambda: {"shelf": {}}, lambda state, basket: (state["messages"][-1].content, basket))

    assert same_in_every_way(main, calls) == ("['a', 'b', 'c']", filled("box", "box", "box"))


@both_modes
def test_values_in_the_state_come_back_the_same(mode):
    calls = []

    def make(state):
        calls.append("make")
        chance = random.Random(1)
        return {"thing": [some_value(chance) for _ in range(30)]}

    def look(state):
        return {"notes": [described(state["thing"], sorted)]}

    graph = chain(make, look, types=TYPES)
    same_in_every_way(
        invoking(mode, graph, dict, lambda state, _: (state["notes"], described(state["thing"], sorted))), calls
    )


@both_modes
def test_a_stream_has_the_same_updates_and_custom_events_and_a_callback_the_same_usage(mode):
    from langchain_core.callbacks import get_usage_metadata_callback
    from langchain_core.language_models import FakeMessagesListChatModel
    from langchain_core.messages import AIMessage
    from langgraph.config import get_stream_writer

    calls, used = [], {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
    model = FakeMessagesListChatModel(
        responses=[AIMessage("Yes.", usage_metadata=used, response_metadata={"model_name": "m"})]
    )

    def ask(state, writer):
        calls.append("ask")
        writer({"asked": len(state["notes"])})
        answer = model.invoke("Well?").content
        get_stream_writer()(Patch(title=answer))
        return {"notes": [answer]}

    graph, choices = chain(ask, ask, types=[Patch]), {"stream_mode": ["custom", "updates"]}

    def in_threads(ctx):
        with get_usage_metadata_callback() as counter:
            return list(graph.stream({"notes": []}, **choices)), counter.usage_metadata

    async def on_the_loop(ctx):
        with get_usage_metadata_callback() as counter:
            return [event async for event in graph.astream({"notes": []}, **choices)], counter.usage_metadata

    events, usage = same_in_every_way(in_threads if mode == "sync" else on_the_loop, calls)

    assert (len(events), usage["m"]["total_tokens"]) == (6, 8)


def test_parallel_graphs_with_one_input_keep_their_own_results_and_edits():
    calls = []

    def shop(state, runtime):
        calls.append("shop")
        return {"notes": [runtime.context.add("box")]}

    graph = chain(shop, shop)

    same_in_every_way(in_another_order_on_each_pass(lambda basket: graph.ainvoke({"notes": []}, context=basket)), calls)


def test_a_stored_value_is_read_the_same_in_a_process_with_another_hash_seed():
    from layby.integrations.langgraph.values import Values

    chance = random.Random(2)
    values = [some_value(chance) for _ in range(300)]
    reader = """import json, sys
from layby.integrations.langgraph.values import Values
from tests.support.agents.graph_values import TYPES, described
print(json.dumps([described(value) for value in Values(TYPES).load(json.load(sys.stdin))]))"""
    stored, env = json.dumps(Values(TYPES).dump(values)), {**os.environ, "PYTHONHASHSEED": "7"}

    read = subprocess.check_output([sys.executable, "-c", reader], input=stored, cwd=ROOT, env=env, text=True)

    for value, read_back in zip(values, json.loads(read), strict=True):
        assert read_back == described(value)


def test_a_subclass_that_is_not_listed_and_a_value_that_contains_itself_are_refused():
    from layby.integrations.langgraph.values import Values

    with pytest.raises(Unstorable, match=r"holds a Urgent.*types="):
        Values([Patch]).dump(Patch(inner=Urgent()))
    (loop := []).append(loop)
    with pytest.raises(Unstorable, match="contains itself"):
        Values().dump(loop)


def test_a_dataclass_makes_its_own_lock_again():
    from layby.integrations.langgraph.values import Values

    @dataclasses.dataclass
    class Guarded:
        lock: Any = dataclasses.field(init=False, default_factory=threading.Lock)

    values = Values([Guarded])

    assert values.load(values.dump(Guarded())).lock.acquire()
