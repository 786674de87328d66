"""An agent that logs, and pauses itself half-way. Its spans go to the ledger."""

import logging

from celery.signals import worker_init
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from layby import Context, Layby
from tests.support.ledger import Ledger

app = Layby()


class ToLedger(SpanProcessor):
    def on_end(self, span):
        ids = {
            "trace": span.context.trace_id,
            "id": span.context.span_id,
            "parent": span.parent and span.parent.span_id,
        }
        Ledger().write("span", name=span.name, **ids)


def say(word: str) -> None:
    logging.getLogger("mine").warning("%s\x1b[31m", word)
    if word == "first":
        app.lane("review").pause()


@app.agent(lane="review")
def chatty(ctx: Context) -> None:
    ctx.step("first", say, "first")
    ctx.step("second", say, "second")


def trace_to_the_ledger(**_):
    provider = TracerProvider()
    provider.add_span_processor(ToLedger())
    trace.set_tracer_provider(provider)


# Only workers set the provider. It cannot be unset, and the test's own process goes on to run other tests.
worker_init.connect(trace_to_the_ledger)
