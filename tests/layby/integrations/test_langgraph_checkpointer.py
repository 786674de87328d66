import asyncio
import base64
import datetime
import decimal
import json
import os
import sys
import uuid

import pytest

from layby import Context, Layby, RunFailed
from layby.errors import Unstorable
from tests.support.inline import work

THREAD = {"configurable": {"thread_id": "../ada", "api_key": "sk-not-to-be-stored"}, "metadata": {"team": "red"}}


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)


def chat(app):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import interrupt

    from layby.integrations.langgraph import LaybyCheckpointer

    builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [("ai", interrupt("Say what?"))]})
    return builder.add_edge(START, "reply").compile(LaybyCheckpointer(app))


def stored(app):
    store = app._deployment().store
    return b"".join(store.read(key) for key in store.keys("langgraph/"))


def test_the_checkpointer_passes_langgraphs_conformance_suite(fleet):
    from langgraph.checkpoint.conformance import checkpointer_test, validate

    from layby.integrations.langgraph import LaybyCheckpointer

    @checkpointer_test(name="layby")
    async def checkpointer():
        yield LaybyCheckpointer(Layby())

    report = asyncio.run(validate(checkpointer))

    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_thread_can_be_continued_from_the_store_and_its_configurable_is_never_stored(encrypted, monkeypatch):
    from langgraph.types import Command

    if encrypted:
        monkeypatch.setenv("LAYBY_ENCRYPTION_KEYS", base64.b64encode(bytes(32)).decode())
    chat(Layby()).invoke({"messages": "a question"}, THREAD)
    app = Layby()
    state = chat(app).invoke(Command(resume="an answer"), THREAD)

    assert [message.content for message in state["messages"]] == ["a question", "an answer"]
    assert chat(app).get_state(THREAD).metadata["team"] == "red"
    assert (b"a question" in stored(app)) is not encrypted
    assert b"sk-not-to-be-stored" not in stored(app)


def test_a_run_cannot_write_a_thread():
    app = Layby()

    @app.agent(lane="graphs")
    def talk(ctx: Context) -> None:
        chat(app).invoke({"messages": "hello"}, THREAD)

    run = talk.start()
    work(app)

    with pytest.raises(RunFailed, match="durable"):
        run.result(timeout=0)
    assert stored(app) == b""


def test_values_come_back_as_they_were():
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command, Send

    from layby.integrations.langgraph.values import Values

    moment = datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
    scalars = [b"\xff", float("inf"), moment, moment.date(), decimal.Decimal("1.10"), uuid.uuid4()]
    message = ToolMessage("x", tool_call_id="1", artifact={"$type": "tuple", "value": []})
    value = Command(update={"a": [(1, {2}), {3: None}, message, *scalars]}, goto=[Send("b", {"c": 1})])

    assert Values().load(json.loads(json.dumps(Values().dump(value), allow_nan=False))) == value


def test_reading_imports_nothing_that_a_record_names(tmp_path):
    from layby.integrations.langgraph.values import Values

    (tmp_path / "planted.py").write_text("class Thing: ...")

    with pytest.raises(Unstorable, match=r"planted\.Thing"):
        Values().load({"$type": "planted.Thing", "value": {}})
    assert "planted" not in sys.modules
