"""What the adapters share: finding the run that a framework is working for, and the options of its steps."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from layby.checkpoints.names import quoted, unknown
from layby.errors import BadInput
from layby.workers.context import AsyncContext, Context, running_context
from layby.workers.definitions.step import Step

MODEL = "model"


def ambient() -> Context | AsyncContext | None:
    """None outside a run, and inside a step, which is checkpointed whole."""
    context = running_context.get()
    return None if context is None or context._do.in_step else context


def async_context() -> AsyncContext:
    context = ambient()
    if not isinstance(context, AsyncContext):
        raise refusal("A framework's agent needs an async Layby agent. Make it `async def`, and await the run.")
    return context


def refusal(message: str) -> BaseException:
    """Fails the run. An ordinary exception would not do: frameworks turn those into text for the model."""
    context = running_context.get()
    return BadInput(message) if context is None else context._do.execution.fail(message, "BadInput")


class StepOptions:
    """The retry, timeout and once that the user gave for the model and for tools, by name."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps: dict[str, Step] = {}
        for step in steps:
            if not isinstance(step, Step):
                raise BadInput(f'Options look like Step("{MODEL}", timeout=60). This was a {type(step).__name__}.')
            if step.key is not None or step.returns is not None:
                raise BadInput(f"Step {quoted(step.name)} takes only retry, timeout and once here. Remove the rest.")
            if step.name in self._steps:
                raise BadInput(f"Step {quoted(step.name)} is given twice. Put its options in one Step.")
            self._steps[step.name] = step

    def step(self, name: str, key: Any, returns: Any = Any) -> Step:
        return dataclasses.replace(self._steps.get(name) or Step(name), key=key, returns=returns)

    def over(self, outer: StepOptions) -> StepOptions:
        return StepOptions({**outer._steps, **self._steps}.values())

    def check_names(self, tools: Collection[str]) -> None:
        """A slip in a name must not quietly cost a tool its `once`."""
        for name in self._steps:
            if name != MODEL and name not in tools:
                raise refusal(str(unknown("tool", name, [MODEL, *tools], "Mend the name in its Step.")))
