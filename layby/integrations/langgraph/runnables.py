"""What takes the place of a graph's parts in its durable copy."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.prebuilt import ToolNode

from layby.checkpoints.names import quoted
from layby.integrations.langgraph.boundary import RUNTIME, Boundary, ambient, block
from layby.integrations.langgraph.message_ids import copied, own_or_new, with_ids
from layby.workers.context import AsyncContext, Context, running_context
from layby.workers.definitions.step import Step


class Part(Runnable[Any, Any]):
    """A runnable as one step. Without a boundary it is agent code, which runs on every replay and holds steps."""

    def __init__(self, inner: Runnable[Any, Any], boundary: Boundary | None) -> None:
        self._inner = inner
        self._boundary = boundary
        self.name = inner.get_name()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def call(given: Any, config: RunnableConfig) -> Any:
            return self._inner.invoke(given, config, **kwargs)

        config = ensure_config(config)
        with _branch(config):
            return self._boundary.cross(input, config, call) if self._boundary else call(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def call(given: Any, config: RunnableConfig) -> Any:
            return await self._inner.ainvoke(given, config, **kwargs)

        config = ensure_config(config)
        with _branch(config):
            return await (self._boundary.across(input, config, call) if self._boundary else call(input, config))


class Entrance(Runnable[Any, Any]):
    """The first step: it records the graph's names, since LangGraph passes over a name that has gone in silence."""

    def __init__(self, names: Collection[str], message_keys: Collection[str]) -> None:
        self._names = sorted(names)
        self._message_keys = message_keys

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        ctx = ambient(Context)
        return self._enter(ctx, input, ctx.step(_first_step(input), self._describe, input)) if ctx else input

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        ctx = ambient(AsyncContext)
        return self._enter(ctx, input, await ctx.step(_first_step(input), self._describe, input)) if ctx else input

    def _describe(self, given: Any) -> dict[str, Any]:
        ids: list[str] = []

        def note(known: str | None) -> str:
            ids.append(own_or_new(known))
            return ids[-1]

        with_ids(given, self._message_keys, note)
        return {"names": self._names, "message_ids": ids}

    def _enter(self, ctx: Context | AsyncContext, given: Any, recorded: dict[str, Any]) -> Any:
        if gone := [name for name in recorded["names"] if name not in self._names]:
            problem = f"The graph no longer has the node or tool {quoted(gone[0])}, which it had when this run began."
            raise block(ctx, problem, "Restore the name, then run:")
        # By now LangGraph has made up ids for the input, and they differ from those of the first pass.
        ids = iter(recorded["message_ids"])
        return with_ids(given, self._message_keys, lambda known: next(ids, own_or_new(known)))


def with_steps(tools: ToolNode, boundary_for: Callable[[str], Boundary]) -> ToolNode:
    """A copy in which each call is a step, with the node's own error handling and wrappers inside it."""

    def boundary(call: Any, runtime: Any) -> Boundary:
        return dataclasses.replace(boundary_for(call["name"]), state=runtime.state)

    def run(call: Any, shape: Any, runtime: Any) -> Any:
        def inside(call: Any, config: RunnableConfig) -> Any:
            return tools._run_one(call, shape, _with_config(runtime, config))

        return boundary(call, runtime).cross(call, runtime.config, inside)

    async def arun(call: Any, shape: Any, runtime: Any) -> Any:
        async def inside(call: Any, config: RunnableConfig) -> Any:
            return await tools._arun_one(call, shape, _with_config(runtime, config))

        return await boundary(call, runtime).across(call, runtime.config, inside)

    twin = copy.copy(tools)
    vars(twin).update(_run_one=run, _arun_one=arun, func=twin._func, afunc=twin._afunc)
    return twin


def _with_config(runtime: Any, config: RunnableConfig) -> Any:
    """In a step, the config has a stream writer that stores what it is given."""
    writer = getattr(config.get("configurable", {}).get(RUNTIME), "stream_writer", runtime.stream_writer)
    return dataclasses.replace(runtime, config=config, stream_writer=writer)


def _first_step(given: Any) -> Step:
    return Step("graph", key=[copied(given, lambda _: None)])


def _branch(config: RunnableConfig) -> AbstractContextManager[None]:
    """Tasks that run side by side may be alike in all but their path."""
    ctx = running_context.get()
    return ctx.scope([config.get("metadata", {}).get("langgraph_path")]) if ctx else nullcontext()
