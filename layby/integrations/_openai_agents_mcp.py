"""The Agents SDK asks each MCP server for its tools on every turn. The answers are kept, so a replay asks none."""

from __future__ import annotations

from typing import Any

from agents.mcp import MCPServer

from layby.integrations._boundary import async_context
from layby.integrations._openai_agents_models import active_options
from layby.integrations._watching import note, recorded_note
from layby.workers.canonical import canonical

_FITTED = "_layby_fitted"


def record_tool_lists(server: MCPServer) -> None:
    # The id, because a copy of a server inherits the mark and a method that is bound to the original.
    if getattr(server, _FITTED, None) == id(server):
        return
    setattr(server, _FITTED, id(server))
    ask = server.list_tools

    async def list_tools(run_context: Any = None, agent: Any = None) -> Any:
        from mcp.types import Tool

        if active_options() is None or run_context is None:
            return await ask(run_context, agent)
        context = async_context()
        # Not the server's name, which by default holds a command or an address that may differ between hosts.
        place = [index for index, each in enumerate(getattr(agent, "mcp_servers", ())) if each is server]
        asked = canonical([getattr(agent, "name", None), place, run_context.turn_input])
        key = context._do.execution.identify("value", "MCP tools", asked).id
        if (recorded := recorded_note(context, key)) is not None:
            return [Tool.model_validate(each) for each in recorded]
        tools = await ask(run_context, agent)
        note(context, key, [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in tools])
        return tools

    server.list_tools = list_tools  # type: ignore[method-assign]
