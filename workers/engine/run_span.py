"""The tracing span for one worker's part of a run. Later ones are children of the first, so a run has one trace."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Self

from layby.control.ownership.owned_run import OwnedRun
from layby.control.telemetry import tracing


class RunSpan:
    def __init__(self, owned: OwnedRun) -> None:
        self._owned = owned
        self._stack = ExitStack()
        self._span: tracing.Span | None = None

    def open(self) -> str:
        """Call this after reading the journal. Returns the traceparent to store, or "" if the journal has one."""
        row, first = self._owned.row, self._owned.history.trace
        if self._span is None:
            about = {"run": row.id, "lane": row.lane, "agent": row.agent, "worker": row.worker}
            parent = first or self._owned.start.trace
            self._span = self._stack.enter_context(tracing.span(f"run {row.agent}", parent, **about))
        return "" if first else tracing.traceparent()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        last = self._owned.history.parked_or_ended
        if self._span and error_type:
            self._span.fail(error_type.__name__)
        elif self._span and last:
            self._span.note(state=last.state)
            if last.failure:
                self._span.fail(last.failure.type_name)
        self._stack.close()
