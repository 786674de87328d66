"""Finds the context of the run in which a framework is being called."""

from __future__ import annotations

from layby.errors import BadInput
from layby.workers.context import AsyncContext, Context, running_context


def agent_context() -> Context | AsyncContext | None:
    """None outside a run. Also None inside a step, where a framework's calls need no checkpoints of their own."""
    context = running_context.get()
    return None if context is None or context._do.execution.in_step else context


def async_context() -> AsyncContext:
    context = agent_context()
    if not isinstance(context, AsyncContext):
        raise fail_run("A framework's agent needs an async Layby agent. Make it `async def`, and await the run.")
    return context


def fail_run(message: str) -> BaseException:
    """Fail the run, and return the exception to raise. A framework would turn an ordinary one into a message."""
    context = running_context.get()
    return BadInput(message) if context is None else context._do.execution.fail(message, "BadInput")
