"""The runnables that replace a graph's nodes, routers and tools in its durable copy."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.prebuilt import ToolNode

from layby.checkpoints.names import quoted
from layby.integrations.langgraph.call_step import RUNTIME, CallStep, agent_context, block
from layby.integrations.langgraph.message_ids import copied, own_or_new, with_ids
from layby.workers.context import AsyncContext, Context, running_context
from layby.workers.definitions.step import Step


class DurableRunnable(Runnable[Any, Any]):
    """Runs a runnable as one step. With no `call_step` it runs on every replay, and the calls inside it are steps."""

    def __init__(self, inner: Runnable[Any, Any], call_step: CallStep | None) -> None:
        self._inner = inner
        self._call_step = call_step
        self.name = inner.get_name()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def call(given: Any, config: RunnableConfig) -> Any:
            return self._inner.invoke(given, config, **kwargs)

        config = ensure_config(config)
        with _task_scope(config):
            return self._call_step.run(input, config, call) if self._call_step else call(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def call(given: Any, config: RunnableConfig) -> Any:
            return await self._inner.ainvoke(given, config, **kwargs)

        config = ensure_config(config)
        with _task_scope(config):
            return await (self._call_step.arun(input, config, call) if self._call_step else call(input, config))


class GraphStart(Runnable[Any, Any]):
    """The first step. It records the names of nodes and tools, since LangGraph would silently skip a removed one."""

    def __init__(self, names: Collection[str], message_keys: Collection[str]) -> None:
        self._names = sorted(names)
        self._message_keys = message_keys

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        ctx = agent_context(Context)
        return self._enter(ctx, input, ctx.step(_first_step(input), self._describe, input)) if ctx else input

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        ctx = agent_context(AsyncContext)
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
        # LangGraph has given the input's messages new random ids. Replace them with the recorded ones.
        ids = iter(recorded["message_ids"])
        return with_ids(given, self._message_keys, lambda known: next(ids, own_or_new(known)))


def with_steps(tools: ToolNode, step_for: Callable[[str], CallStep]) -> ToolNode:
    """A copy in which each call is a step, with the node's own error handling and wrappers inside it."""

    def call_step(call: Any, runtime: Any) -> CallStep:
        return dataclasses.replace(step_for(call["name"]), state=runtime.state)

    def run(call: Any, shape: Any, runtime: Any) -> Any:
        def inside(call: Any, config: RunnableConfig) -> Any:
            return tools._run_one(call, shape, _with_config(runtime, config))

        return call_step(call, runtime).run(call, runtime.config, inside)

    async def arun(call: Any, shape: Any, runtime: Any) -> Any:
        async def inside(call: Any, config: RunnableConfig) -> Any:
            return await tools._arun_one(call, shape, _with_config(runtime, config))

        return await call_step(call, runtime).arun(call, runtime.config, inside)

    duplicate = copy.copy(tools)
    vars(duplicate).update(_run_one=run, _arun_one=arun, func=duplicate._func, afunc=duplicate._afunc)
    return duplicate


def _with_config(runtime: Any, config: RunnableConfig) -> Any:
    """In a step, the config has a stream writer that stores what it is given."""
    writer = getattr(config.get("configurable", {}).get(RUNTIME), "stream_writer", runtime.stream_writer)
    return dataclasses.replace(runtime, config=config, stream_writer=writer)


def _first_step(given: Any) -> Step:
    return Step("graph", key=[copied(given, lambda _: None)])


def _task_scope(config: RunnableConfig) -> AbstractContextManager[None]:
    """Put the task's path into its step ids, since parallel tasks may be equal in everything else."""
    ctx = running_context.get()
    return ctx.scope([config.get("metadata", {}).get("langgraph_path")]) if ctx else nullcontext()
