"""pydantic-ai by itself, under Layby, and with a pause after every step. The caller must see no difference."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from layby import Retry, Step
from tests.layby.integrations.framework_runs import in_another_order_on_each_pass, passes, same_in_every_way, worked
from tests.support.agents.baskets import Basket, filled
from tests.support.inline import work


@pytest.fixture
def ai():
    import pydantic_ai as ai
    from pydantic_ai.models.function import FunctionModel

    from layby.integrations.pydantic_ai import LaybyDurability

    calls = []

    def agent(*turns, steps=(), capabilities=(), **fields):
        """In each turn it calls `tool` with each letter of a word, all at once. Then it reports what it was told."""

        def respond(messages, info):
            calls.append("model")
            usage, turn = ai.RequestUsage(input_tokens=10, output_tokens=1), len(messages) // 2
            if turn < len(turns):
                parts = [ai.ToolCallPart("tool", {"name": name}, f"{turn}{name}") for name in turns[turn]]
            elif info.output_tools:
                parts = [ai.ToolCallPart(info.output_tools[0].name, {"response": 7}, "last")]
            else:
                parts = [ai.TextPart(f"{info.instructions}: {[part.content for part in messages[-1].parts]}")]
            return ai.ModelResponse(parts, usage=usage)

        return ai.Agent(FunctionModel(respond), capabilities=[LaybyDurability(*steps), *capabilities], **fields)

    return SimpleNamespace(lib=ai, agent=agent, calls=calls)


def shopping(agent, **choices):
    async def main(ctx):
        result = await agent.run("go", deps=(basket := Basket()), **choices)
        said = [getattr(part, "content", None) for message in result.all_messages() for part in message.parts]
        return SimpleNamespace(output=result.output, basket=basket, usage=result.usage, said=said, meta=result.metadata)

    return main


def test_edits_to_deps_reach_later_tools_the_instructions_and_the_caller(ai):
    agent = ai.agent("a", "b", "c")
    agent.instructions(lambda ctx: f"{ctx.deps.total} so far")

    @agent.tool
    def tool(ctx: ai.lib.RunContext, name: str) -> str:
        ai.calls.append(name)
        said = ctx.deps.add(name)
        if name == "b":
            raise ai.lib.ModelRetry("Once more.")
        return said

    result = same_in_every_way(shopping(agent), ai.calls)

    assert (result.output, result.basket) == ("3 so far: ['3 in the basket']", filled(*"abc"))


def test_a_tools_edits_to_the_messages_and_the_metadata_are_kept(ai):
    agent = ai.agent("a", "b")

    @agent.tool
    def tool(ctx: ai.lib.RunContext, name: str) -> str:
        ctx.messages[0].parts[0].content += name
        ctx.metadata[name] = True
        return name

    async def main(ctx):
        return await shopping(agent, metadata={"by": "ada"})(ctx)

    assert same_in_every_way(main, ai.calls).said[0] == "goab"


def test_parallel_tools_and_hooks_that_edit_one_object_are_each_counted_once(ai):
    from pydantic_ai.capabilities import AbstractCapability

    class Counting(AbstractCapability):
        async def after_tool_execute(self, ctx, *, result, **others):
            ctx.deps.total += 100
            return result

    agent = ai.agent("abcd", "ef", capabilities=[Counting()])

    @agent.tool
    async def tool(ctx: ai.lib.RunContext, name: str) -> str:
        ai.calls.append(name)
        ctx.deps.items.append(name)
        await asyncio.sleep(0.02 * "acebdf".index(name))
        ctx.deps.items.remove(name)
        ctx.deps.total += 1
        return name

    assert same_in_every_way(shopping(agent), ai.calls).basket == Basket(total=606)


def test_parallel_runs_with_one_prompt_keep_their_own_results_and_edits(ai):
    agent = ai.agent("a", "b")

    @agent.tool
    def tool(ctx: ai.lib.RunContext, name: str) -> str:
        return ctx.deps.add(name)

    async def branch(basket):
        return (await agent.run("go", deps=basket)).output

    same_in_every_way(in_another_order_on_each_pass(branch), ai.calls)


def test_a_fork_replays_the_tool_calls_that_it_inherits(ai):
    agent = ai.agent("a", "b")

    @agent.tool
    def tool(ctx: ai.lib.RunContext, name: str) -> str:
        ai.calls.append(name)
        return ctx.deps.add(name)

    async def main(ctx):
        result = await shopping(agent)(ctx)
        return await ctx.step("count", lambda: result.basket.total)

    app, run = worked(main)
    fork = run.fork("count")
    work(app)

    assert fork.result(timeout=0) == 2
    assert ai.calls == ["model", "a", "model", "b", "model"]


def test_a_run_with_new_instructions_can_keep_its_checkpoints_and_their_edits(ai):
    wording = ["Be brief."]
    agent = ai.agent("a", "b", instructions=lambda: wording[-1])

    @agent.tool
    def tool(ctx: ai.lib.RunContext, name: str) -> str:
        ai.calls.append(name)
        return ctx.deps.add(name)

    async def main(ctx):
        result = await shopping(agent)(ctx)
        await ctx.wait_for("go")
        return result.basket.total

    app, run = worked(main)
    wording.append("Be kind.")
    run.signal("go")
    work(app)
    assert run.status().state == "blocked"

    run.retry(keep_checkpoints=True)
    work(app)
    assert (run.result(timeout=0), len(ai.calls)) == (2, 5)


def delegating(ai, *turns):
    agent, helper = ai.agent(*turns), ai.agent("x")
    helper.tool_plain(lambda name: name, name="tool")

    @agent.tool
    async def tool(ctx: ai.lib.RunContext, name: str) -> str:
        return (await helper.run(name, usage=ctx.usage)).output

    return agent


def test_the_usage_of_agents_that_tools_run_is_counted(ai):
    usage = same_in_every_way(shopping(delegating(ai, "abc", "d")), ai.calls).usage

    assert (usage.requests, usage.tool_calls, usage.input_tokens) == (11, 8, 110)


@pytest.mark.parametrize("limit", [{"request_limit": 6}, {"total_tokens_limit": 70}, {"tool_calls_limit": 4}])
def test_a_usage_limit_stops_the_agent_at_the_same_call(ai, limit):
    agent = delegating(ai, "a", "b", "c", "d")

    async def main(ctx):
        with pytest.raises(ai.lib.UsageLimitExceeded) as caught:
            await agent.run("go", usage=(usage := ai.lib.RunUsage()), usage_limits=ai.lib.UsageLimits(**limit))
        return str(caught.value), usage

    same_in_every_way(main, ai.calls)


def test_a_limit_that_an_agent_inside_a_tool_reaches_can_be_caught_as_usual(ai):
    agent, helper = ai.agent("a"), ai.agent()

    @agent.tool
    async def tool(ctx: ai.lib.RunContext, name: str) -> str:
        return (await helper.run(name, usage=ctx.usage, usage_limits=ctx.usage_limits)).output

    async def main(ctx):
        with pytest.raises(ai.lib.UsageLimitExceeded, match="total_tokens_limit of 20"):
            await agent.run("go", usage=(usage := ai.lib.RunUsage()), usage_limits=limits)
        return usage

    limits = ai.lib.UsageLimits(total_tokens_limit=20)
    assert same_in_every_way(main, ai.calls).requests == 2


@pytest.mark.parametrize("pausing", [False, True])
def test_the_edits_of_failed_attempts_are_kept(ai, pausing):
    agent = ai.agent("a", steps=[Step("tool", retry=Retry(5, 0.01))])

    @agent.tool
    def tool(ctx: ai.lib.RunContext, name: str) -> str:
        ai.calls.append(name)
        ctx.deps.add(name)
        return str(1 / (ctx.deps.total == 3))

    assert {result.basket == filled(*"aaa") for result in passes(shopping(agent), pausing=pausing)} == {True}
    assert ai.calls.count("a") == 3


@pytest.mark.parametrize("how", ["run", "iter", "stream"])
def test_messages_keep_their_times_so_they_can_be_passed_to_a_step(ai, how):
    from pydantic_ai.models.test import TestModel

    from layby.integrations.pydantic_ai import LaybyDurability

    agent = ai.lib.Agent(TestModel(), system_prompt="Be brief.", output_type=int, capabilities=[LaybyDurability()])
    for name in "ab":
        agent.tool_plain(lambda: "done", name=name)

    async def talk():
        if how == "run":
            return (await agent.run("go")).all_messages()
        if how == "stream":
            async with agent.run_stream("go") as result:
                await result.get_output()
            return result.all_messages()
        async with agent.iter("go") as run:
            async for _ in run:
                pass
        return run.result.all_messages()

    async def main(ctx):
        messages = await talk()
        await ctx.step("save", len, messages)
        return messages

    began = time.time()
    first, *others = passes(main, pausing=True)

    assert all(messages == first for messages in others)
    assert began - 1 < first[0].timestamp.timestamp() < first[-1].timestamp.timestamp() < time.time() + 1


def test_a_replay_does_not_connect_to_an_mcp_server(ai):
    from fastmcp.client.transports import FastMCPTransport
    from mcp.server.mcpserver import MCPServer
    from pydantic_ai.mcp import MCPToolset

    server = MCPServer("stores")

    @server.tool()
    def tool(name: str) -> str:
        ai.calls.append(name)
        return "forty crates"

    class GoesAway(FastMCPTransport):
        def connect_session(self, **choices):
            assert "b" not in ai.calls
            return super().connect_session(**choices)

    agent = ai.agent("a", "b", toolsets=[MCPToolset(GoesAway(server), id="warehouse")])

    assert "forty crates" in same_in_every_way(shopping(agent), ai.calls).output
