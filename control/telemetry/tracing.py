"""OpenTelemetry spans. Nothing is imported or recorded unless the program has set OpenTelemetry up."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def traceparent() -> str:
    """The current span as a W3C `traceparent` header, or ""."""
    carrier: dict[str, str] = {}
    if _in_use():
        _propagator().inject(carrier)
    return carrier.get("traceparent", "")


class Span:
    def __init__(self, span: Any = None) -> None:
        self._span = span

    def note(self, **attributes: str | int) -> None:
        if self._span:
            self._span.set_attributes({f"layby.{name}": value for name, value in attributes.items()})

    def fail(self, type_name: str) -> None:
        """Mark the span as failed. The error's message is left out, since it may hold data that must stay encrypted."""
        if self._span:
            from opentelemetry.trace import StatusCode

            self._span.set_status(StatusCode.ERROR, type_name)
            self._span.set_attribute("error.type", type_name)


@contextmanager
def span(name: str, parent: str = "", **attributes: str | int) -> Iterator[Span]:
    """Open a span for the block. Its parent is the traceparent `parent`, or else the current span."""
    if not _in_use():
        yield Span()
        return
    from opentelemetry import trace

    context = _propagator().extract({"traceparent": parent}) if parent else None
    with trace.get_tracer("layby").start_as_current_span(
        name, context, record_exception=False, set_status_on_exception=False
    ) as started:
        ours = Span(started)
        ours.note(**attributes)
        yield ours


def _in_use() -> bool:
    # Other libraries import OpenTelemetry too, so check whether the program has set a provider.
    provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    return provider is not None and type(provider()).__name__ not in ("ProxyTracerProvider", "NoOpTracerProvider")


def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
