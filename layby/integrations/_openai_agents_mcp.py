"""Lets a replay do without the Agents SDK's MCP servers.

The SDK asks each server for its tools on every turn, and the agent's own code connects to it. Neither is a step.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from agents.mcp import MCPServer
from agents.mcp._logging import get_mcp_server_log_name
from agents.mcp.server import _MCPServerWithClientSession as SessionServer

from layby.checkpoints.names import quoted
from layby.integrations._boundary import ambient, async_context
from layby.integrations._openai_agents_models import active_options, first_model_call
from layby.integrations._watching import note, note_key, recorded_note
from layby.workers import halts
from layby.workers.context import AsyncContext, running_context

_FITTED = "_layby_fitted"
_AWAY = "_layby_away"


def tolerate_absent_servers() -> None:
    """A server that a run has reached before may be away on a replay, until the run has a new call for it.

    The class is changed, because an agent often connects before it calls `durable`. Outside a run it works as before.
    """
    connect: Callable[[Any], Awaitable[None]] = SessionServer.connect
    session_for_request = SessionServer._session_for_request

    async def connect_if_there(server: Any) -> None:
        if not isinstance(context := ambient(), AsyncContext):
            return await connect(server)
        key = note_key(context, "MCP connection")
        try:
            await connect(server)
        except Exception as error:
            if not recorded_note(context, key):
                raise
            setattr(server, _AWAY, (context.run_id, type(error).__name__))
        else:
            vars(server).pop(_AWAY, None)
            if not recorded_note(context, key):
                note(context, key, True)

    async def session_or_block(server: Any) -> Any:
        context, (run_id, cause) = running_context.get(), getattr(server, _AWAY, (None, None))
        if context and context.run_id == run_id and server.session is None:
            # A reason is stored in the clear, and a server's default name may hold an address with a secret.
            problem = f"The MCP server {quoted(get_mcp_server_log_name(server.name))} cannot be reached ({cause})."
            raise context._do.execution.stop(halts.blocked(run_id, problem, "When it is back, run:"))
        return await session_for_request(server)

    SessionServer.connect = connect_if_there  # type: ignore[method-assign]
    SessionServer._session_for_request = session_or_block  # type: ignore[method-assign,assignment]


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
        asker = [getattr(agent, "name", None), run_context.turn_input, first_model_call()]
        key = note_key(context, "MCP tools", asker, place)
        if (recorded := recorded_note(context, key)) is not None:
            return [Tool.model_validate(each) for each in recorded]
        tools = await ask(run_context, agent)
        note(context, key, [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in tools])
        return tools

    server.list_tools = list_tools  # type: ignore[method-assign]
