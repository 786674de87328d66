import dataclasses
import os
from types import SimpleNamespace

import pytest

from layby import AsyncContext, Context, Layby, RunFailed, Step
from layby.errors import BadInput
from tests.support.inline import work
from tests.support.waiting import until


@dataclasses.dataclass
class Unlisted:
    size: int


@pytest.fixture
def shapes(embedded, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)
    return embedded.load("tests.support.agents.langgraph_shapes")


def started(graph, given, mode="sync"):
    """A run that goes through the graph and parks, so that `replay()` takes it through the graph again."""
    app = Layby()
    case = SimpleNamespace(graph=graph, states=[])

    def in_threads(ctx: Context) -> None:
        case.states.append(case.graph.invoke(given))
        ctx.wait_for("again")

    async def on_the_loop(ctx: AsyncContext) -> None:
        case.states.append(await case.graph.ainvoke(given))
        await ctx.wait_for("again")

    def send(name="again", value=None):
        case.run.signal(name, value)
        work(app, linger=0)
        return case.run.status()

    case.run = app.agent(lane="graphs")(in_threads if mode == "sync" else on_the_loop).start()
    case.send = case.replay = send
    work(app, linger=0)
    return case


def test_parallel_subgraphs_routers_and_jumps_replay_with_their_own_results(shapes):
    case = started(shapes.fan_out(), {"notes": []}, "async")

    assert case.replay().state == "completed"
    first, second = case.states
    assert first == second
    assert len(shapes.done) == len(set(shapes.done)) == 6
    assert first["notes"][-1] == shapes.Finding(text="last")


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_messages_keep_their_ids_on_a_replay_so_they_can_be_removed(shapes, mode):
    case = started(shapes.trimming(), {"messages": "hello"}, mode)

    assert case.replay().state == "completed"
    first, second = case.states
    assert first == second
    assert [message.content for message in first["messages"]] == ["summary"]


def test_each_model_call_in_an_inline_node_is_a_step(shapes, embedded):
    case = started(shapes.two_model_calls(), {"notes": []})
    case.replay()

    assert case.states == [{"notes": ["one", "two"]}] * 2
    assert [step["name"] for step in embedded.json("show", case.run.id)["steps"]] == [
        "graph",
        "model",
        "model",
        "again",
    ]


def test_a_nodes_retry_policy_covers_only_the_errors_that_it_names(shapes):
    failing = started(shapes.flaky(KeyError("no")), {"notes": []})
    assert (failing.run.status().state, shapes.done) == ("failed", [1])

    shapes.done.clear()
    case = started(shapes.flaky(ConnectionError()), {"notes": []})
    until(lambda: case.states or case.send("nudge") is None)
    assert shapes.done == [1, 2, 3]


def test_an_interrupt_waits_for_a_signal_and_asks_again_after_an_invalid_answer(shapes):
    case = started(shapes.asking(), {"messages": []}, "async")

    assert '"plan"' in case.run.status().reason
    assert '"pay"' in case.send("plan", 40).reason
    assert '"pay"' in case.send("pay", "a lot").reason
    assert '"again"' in case.send("pay", 30).reason
    assert case.states[0]["messages"][-1].content == "paid 30"


def test_an_interrupt_from_a_graph_inside_a_step_is_refused(shapes):
    with pytest.raises(RunFailed, match="Add that graph as a node"):
        started(shapes.asking_from_inside(), {"notes": []}).run.result(timeout=0)


def test_a_graph_that_is_given_other_input_blocks(shapes):
    given = {"notes": ["first"]}
    case = started(shapes.returning("x"), given)
    given["notes"] = ["second"]

    assert "other arguments" in case.replay().reason


def test_a_class_is_stored_and_read_only_if_it_is_listed(shapes):
    with pytest.raises(RunFailed, match=r"holds a Unlisted.*types="):
        started(shapes.returning(Unlisted(1)), {"notes": []}).run.result(timeout=0)

    case = started(shapes.returning(Unlisted(1), types=[Unlisted]), {"notes": []})
    assert case.states == [{"notes": [Unlisted(1)]}]
    case.graph = shapes.returning("changed")
    status = case.replay()
    assert status.state == "blocked"
    assert '"Unlisted"' in status.reason


def test_outside_a_run_a_durable_graph_is_an_ordinary_one(shapes):
    assert shapes.returning(Unlisted(1)).invoke({"notes": []}) == {"notes": [Unlisted(1)]}


def test_what_cannot_be_made_durable_is_refused_at_once(shapes):
    from langgraph.checkpoint.memory import InMemorySaver

    builder = shapes.returning("x").builder
    for complaint, graph, options in [
        ("compile", builder, {}),
        ("without a checkpointer", builder.compile(InMemorySaver()), {}),
        ("interrupt_before", builder.compile(interrupt_before=["make"]), {}),
        ('Did you mean "make"', builder.compile(), {"steps": [Step("mak", once=True)]}),
        ("durable already", shapes.returning("x"), {}),
    ]:
        with pytest.raises(BadInput, match=complaint):
            shapes.durable(graph, **options)
