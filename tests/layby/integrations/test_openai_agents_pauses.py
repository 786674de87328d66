"""The Agents SDK by itself, under Layby, and with a pause after every step. The caller must see no difference."""

import contextlib
from types import SimpleNamespace

import pytest

from tests.layby.integrations.framework_runs import in_another_order_on_each_pass, same_in_every_way, worked
from tests.support.agents.baskets import Basket, filled
from tests.support.inline import work


@pytest.fixture
def sdk():
    import agents

    from layby.integrations.openai_agents import durable
    from tests.support.agents.scripted_openai import Scripted, call, say

    calls = []

    def agent(*turns, **fields):
        """Each turn lists the tools that it calls at once. Then it reports what it was told."""

        async def respond(outputs):
            calls.append("model")
            done = 0
            for tools in turns:
                if done == len(outputs):
                    return [call(tool, f"{tool}{done + at}", input=str(done + at)) for at, tool in enumerate(tools)]
                done += len(tools)
            return [say(str(outputs))]

        return durable(agents.Agent("clerk", model=Scripted(respond), **fields))

    def shopping(agent, **choices):
        async def main(ctx):
            result = await agents.Runner.run(agent, "go", context=(basket := Basket()), **choices)
            extras = [getattr(item, "custom_data", None) for item in result.new_items]
            seen = {"items": result.to_input_list(), "usage": result.context_wrapper.usage, "extras": extras}
            return SimpleNamespace(output=result.final_output, basket=basket, **seen)

        return main

    @agents.function_tool
    def add(context: agents.RunContextWrapper, input: str) -> str:
        calls.append("add")
        said = context.context.add(input)
        context.usage.add(agents.Usage(requests=1, input_tokens=100, total_tokens=100))
        return said if input != "1" else str(1 / 0)

    return SimpleNamespace(lib=agents, agent=agent, shopping=shopping, add=add, calls=calls)


def test_edits_to_the_context_and_the_usage_reach_later_tools_the_instructions_and_the_caller(sdk):
    agent = sdk.agent(*[["add"]] * 3, tools=[sdk.add], instructions=lambda run, agent: f"{run.context.total} so far")

    result = same_in_every_way(sdk.shopping(agent), sdk.calls)

    assert (result.basket, result.usage.total_tokens) == (filled(*"012"), 328)


def test_agents_used_as_tools_in_parallel_share_the_context_and_the_usage(sdk):
    @sdk.lib.function_tool
    async def count(context: sdk.lib.RunContextWrapper, input: str) -> str:
        sdk.calls.append("count")
        context.context.total += 1
        return "counted"

    helper = sdk.agent(["count"], ["count"], tools=[count])
    agent = sdk.agent(["ask", "count", "ask"], tools=[count, helper.as_tool("ask", "Ask.")])

    result = same_in_every_way(sdk.shopping(agent), sdk.calls)

    assert (result.basket.total, result.usage.requests) == (5, 8)


def test_parallel_runs_with_one_prompt_keep_their_own_results_and_edits(sdk):
    agent = sdk.agent(["add"], ["add"], tools=[sdk.add])

    async def branch(basket):
        return (await sdk.lib.Runner.run(agent, "go", context=basket)).final_output

    same_in_every_way(in_another_order_on_each_pass(branch), sdk.calls)


def test_the_limit_on_turns_stops_the_agent_at_the_same_call(sdk):
    agent = sdk.agent(*[["add"]] * 5, tools=[sdk.add])

    async def main(ctx):
        with pytest.raises(sdk.lib.MaxTurnsExceeded) as caught:
            await sdk.lib.Runner.run(agent, "go", context=(basket := Basket()), max_turns=3)
        return basket, caught.value.run_data.context_wrapper.usage

    assert same_in_every_way(main, sdk.calls)[0] == filled(*"012")


def test_a_replay_does_not_ask_an_mcp_server_for_its_tools(sdk):
    from agents.mcp import MCPServer
    from mcp.types import CallToolResult, TextContent, Tool

    class Changing(MCPServer):
        name = "stores"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, run_context=None, agent=None):
            assert sdk.calls.count("model") < 3
            schema = {"type": "object", "properties": {"input": {"type": "string"}}}
            return [Tool(name="stock", description=f"Used {sdk.calls.count('stock')} times.", input_schema=schema)]

        async def call_tool(self, name, *args, **kwargs):
            sdk.calls.append(name)
            return CallToolResult(content=[TextContent(type="text", text="forty crates")])

    server = Changing(custom_data_extractor=lambda call: {"shelf": call.arguments["input"]})

    result = same_in_every_way(sdk.shopping(sdk.agent(["stock"], ["stock"], mcp_servers=[server])), sdk.calls)

    assert "forty crates" in result.output
    assert {"shelf": "1"} in result.extras


@pytest.mark.parametrize("needed_again", [False, True])
def test_an_mcp_server_that_is_unreachable_blocks_only_a_run_that_has_a_new_call_for_it(sdk, needed_again):
    import anyio
    from agents.mcp.server import MCPServerStdio
    from mcp.server.mcpserver import MCPServer
    from mcp.shared.memory import create_client_server_memory_streams

    away, stores = [], MCPServer("stores")
    stores.tool(name="stock")(lambda: "forty crates")

    class InMemory(MCPServerStdio):
        @contextlib.asynccontextmanager
        async def create_streams(self):
            if away:
                raise ConnectionRefusedError
            core = stores._lowlevel_server
            async with create_client_server_memory_streams() as (ours, theirs), anyio.create_task_group() as tasks:
                tasks.start_soon(core.run, *theirs, core.create_initialization_options())
                yield ours
                tasks.cancel_scope.cancel()

    async def main(ctx):
        async with InMemory({"command": "unused"}, name="warehouse") as server:
            ask = sdk.shopping(sdk.agent(["stock"], mcp_servers=[server]))
            result = await ask(ctx)
            await ctx.wait_for("go")
            return (await ask(ctx) if needed_again else result).output

    app, run = worked(main)
    away.append(True)
    run.signal("go")
    work(app)
    if needed_again:
        assert run.status().state == "blocked"
        assert 'The MCP server "warehouse" cannot be reached' in run.status().reason
        away.clear()
        run.retry()
        work(app)

    assert "forty crates" in run.result(timeout=0)
