"""Lets a replay succeed without reaching the Agents SDK's MCP servers.

The SDK asks each server for its tools on every turn, and the agent's own code connects to it. Neither is a step.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from agents.mcp import MCPServer
from agents.mcp._logging import get_mcp_server_log_name
from agents.mcp.server import _MCPServerWithClientSession as SessionServer

from layby.checkpoints.names import quoted
from layby.integrations._agent_context import agent_context, async_context
from layby.integrations._execution_state import note, note_key, recorded_note
from layby.integrations._openai_agents_models import active_options, first_model_call
from layby.workers import halts
from layby.workers.context import AsyncContext, running_context

_PATCHED = "_layby_patched"
_UNREACHABLE = "_layby_unreachable"


def tolerate_unreachable_servers() -> None:
    """Let a replay go on if it cannot connect to a server that it reached before. A new call to it blocks the run.

    This patches the class, because an agent often connects before it calls `durable`. Outside a run nothing changes.
    """
    connect: Callable[[Any], Awaitable[None]] = SessionServer.connect
    session_for_request = SessionServer._session_for_request

    async def connect_if_reachable(server: Any) -> None:
        if not isinstance(context := agent_context(), AsyncContext):
            return await connect(server)
        key = note_key(context, "MCP connection")
        try:
            await connect(server)
        except Exception as error:
            if not recorded_note(context, key):
                raise
            setattr(server, _UNREACHABLE, (context.run_id, type(error).__name__))
        else:
            vars(server).pop(_UNREACHABLE, None)
            if not recorded_note(context, key):
                note(context, key, True)

    async def session_or_block(server: Any) -> Any:
        context, (run_id, cause) = running_context.get(), getattr(server, _UNREACHABLE, (None, None))
        if context and context.run_id == run_id and server.session is None:
            # A run's reason is not encrypted, and a server's default name may hold an address with a secret.
            problem = f"The MCP server {quoted(get_mcp_server_log_name(server.name))} cannot be reached ({cause})."
            raise context._do.execution.stop(halts.blocked(run_id, problem, "When it is back, run:"))
        return await session_for_request(server)

    SessionServer.connect = connect_if_reachable  # type: ignore[method-assign]
    SessionServer._session_for_request = session_or_block  # type: ignore[method-assign,assignment]


def record_tool_lists(server: MCPServer) -> None:
    # The mark holds the id because a copy inherits it, along with a method that is bound to the original.
    if getattr(server, _PATCHED, None) == id(server):
        return
    setattr(server, _PATCHED, id(server))
    ask = server.list_tools

    async def list_tools(run_context: Any = None, agent: Any = None) -> Any:
        from mcp.types import Tool

        if active_options() is None or run_context is None:
            return await ask(run_context, agent)
        context = async_context()
        # A server is identified by its index. Its default name holds a command or an address, which may vary by host.
        place = [index for index, each in enumerate(getattr(agent, "mcp_servers", ())) if each is server]
        caller = [getattr(agent, "name", None), run_context.turn_input, first_model_call()]
        key = note_key(context, "MCP tools", caller, place)
        if (recorded := recorded_note(context, key)) is not None:
            return [Tool.model_validate(each) for each in recorded]
        tools = await ask(run_context, agent)
        note(context, key, [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in tools])
        return tools

    server.list_tools = list_tools  # type: ignore[method-assign]
