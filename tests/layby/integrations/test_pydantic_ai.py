"""The library is imported inside the tests, to keep collection quick."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from layby import Layby, Retry, Step
from layby.errors import BadInput
from layby.testing import check
from tests.layby.integrations.framework_runs import (
    deploy,
    pause_during_three_tools_then_kill,
    replayed,
    steps_of,
    worked,
)
from tests.support.fleet import ROOT
from tests.support.inline import work


def writer(calls, *steps, instructions="Be brief.", tool="write", turns=1, effect=str.upper, failures=0):
    from pydantic_ai import Agent, ModelHTTPError, ModelResponse, TextPart, Tool, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from layby.integrations.pydantic_ai import LaybyDurability

    def respond(messages, info):
        calls.append("model")
        if calls.count("model") <= failures:
            raise ModelHTTPError(503, "scripted", {"why": "busy"})
        if len(messages) < 2 * turns:
            return ModelResponse([ToolCallPart("write", {"text": "a"})])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    def write(text: str) -> str:
        calls.append("write")
        return effect(text)

    tools = [Tool(write, name=tool)] if tool else []
    capabilities = [LaybyDurability(*steps)]
    return Agent(FunctionModel(respond), instructions=instructions, tools=tools, capabilities=capabilities)


def asking(agent, prompt="go"):
    async def main(ctx):
        return (await agent.run(prompt)).output

    return main


def test_a_pause_during_three_tools_repeats_nothing_and_a_kill_repeats_only_the_call_in_flight(embedded):
    pause_during_three_tools_then_kill(embedded, "tests.support.agents.with_pydantic_ai")


def test_the_adapter_passes_the_durable_engine_suite(tmp_path):
    suite = Path(__file__).with_name("pydantic_ai_conformance.py")
    command = [sys.executable, "-m", "pytest", "-q", suite, "--basetemp", tmp_path / "suite", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


def test_outside_a_run_the_agent_works_as_before():
    assert asyncio.run(writer([]).run("go")).output == "A"


def test_a_replay_calls_nothing_and_keeps_the_ids():
    calls = []
    agent = writer(calls)

    async def main(ctx):
        results = await asyncio.gather(agent.run("go"), agent.run("go"))
        return [[result.output, result.run_id, result.conversation_id] for result in results]

    _, run = replayed(main)

    one, other = run.result()
    assert one[0] == other[0] == "A"
    assert one[1] != other[1]
    assert sorted(calls) == ["model"] * 4 + ["write"] * 2


@pytest.mark.parametrize("change", [{"instructions": "Be thorough."}, {"tool": "put"}, {"tool": None}, {"prompt": "x"}])
def test_a_change_during_a_pause_blocks_the_run_until_it_is_undone(change):
    calls, change = [], dict(change)
    app, run = worked(asking(writer(calls, effect=lambda text: Layby().lane("main").pause(hold="default") and "A")))
    assert run.status().state == "paused"

    app.lane("main").resume()
    prompt = change.pop("prompt", "go")
    work(deploy(asking(writer(calls, **change), prompt)))
    assert run.status().state == "blocked"
    assert 'step "model"' in run.status().reason
    assert calls == ["model", "write"]

    run.retry()
    work(deploy(asking(writer(calls))))
    assert run.result(timeout=0) == "A"
    assert calls == ["model", "write", "model"]


def test_a_once_tool_acts_once_through_a_pause_and_a_crash_at_every_boundary():
    written = []
    agent = writer([], Step("write", once=True), effect=lambda text: written.append(text) or "A")

    assert check(deploy(asking(agent)).job, effects=written) == "A"
    assert written == ["a"]


def test_a_model_call_is_retried_as_its_step_says():
    from pydantic_ai import ModelHTTPError

    app, run = replayed(asking(writer([], Step("model", retry=Retry(3, 0, ModelHTTPError)), failures=2)))

    assert [(step.name, step.attempts) for step in steps_of(app, run.id)] == [("model", 3), ("write", 1), ("model", 1)]


def test_a_models_error_keeps_its_class_and_fields_on_a_replay():
    from pydantic_ai import ModelHTTPError

    calls = []

    async def main(ctx):
        with pytest.raises(ModelHTTPError) as caught:
            await writer(calls, failures=1).run("go")
        return [caught.value.status_code, caught.value.body]

    assert replayed(main)[1].result() == [503, {"why": "busy"}]
    assert calls == ["model"]


@pytest.mark.parametrize(("failures", "before"), [(0, ["model", "write"]), (1, ["model"])])
def test_a_failed_run_is_retried_from_the_call_that_failed(failures, before):
    calls, broken = [], [True]
    app, run = worked(asking(writer(calls, failures=failures, effect=lambda text: str(1 / 0) if broken else "A")))
    assert (run.status().state, calls) == ("failed", before)

    broken.clear()
    run.retry()
    work(app)
    assert run.result(timeout=0) == "A"
    assert len(calls) == 4


def test_a_journal_grows_linearly_with_the_conversation(tmp_path):
    def size(turns):
        _, run = worked(asking(writer([], turns=turns)))
        assert run.result(timeout=0) == "A"
        return sum(path.stat().st_size for path in (tmp_path / "home/store/journals" / run.id).rglob("*.json"))

    assert size(20) < 4.2 * size(5)


def test_options_for_a_tool_that_does_not_exist_fail_the_run_before_any_call():
    calls = []
    _, run = worked(asking(writer(calls, Step("wirte", once=True))))

    assert 'Did you mean "write"?' in run.status().reason
    assert calls == []


@pytest.mark.parametrize("steps", [["write"], [Step("write", key=1)], [Step("write"), Step("write", once=True)]])
def test_bad_options_are_refused_at_once(steps):
    with pytest.raises(BadInput):
        writer([], *steps)


def test_a_sync_agent_is_told_to_become_async():
    app, calls = Layby(), []
    run = app.agent(lane="main", name="job")(lambda ctx: asyncio.run(writer(calls).run("go")).output).start()
    work(app)

    assert "async def" in run.status().reason
    assert calls == []


def test_a_streamed_run_is_checkpointed():
    from pydantic_ai import Agent
    from pydantic_ai.models.function import FunctionModel

    from layby.integrations.pydantic_ai import LaybyDurability

    calls = []

    async def stream(messages, info):
        calls.append("model")
        for word in ("one ", "two"):
            yield word

    agent = Agent(FunctionModel(stream_function=stream), capabilities=[LaybyDurability()])

    async def main(ctx):
        async with agent.run_stream("go") as result:
            return await result.get_output()

    assert replayed(main)[1].result() == "one two"
    assert calls == ["model"]
