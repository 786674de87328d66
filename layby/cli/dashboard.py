"""`layby dashboard`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Annotated

import typer

from layby.cli.arguments import connect
from layby.cli.output import flush, say
from layby.errors import LaybyError

LOOPBACK = "127.0.0.1"


def dashboard(
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", help="Any other than loopback needs LAYBY_DASHBOARD_TOKEN.")
    ] = LOOPBACK,
    port: Annotated[int, typer.Option("--port", min=0, max=65535, metavar="PORT", help="0 takes a free one.")] = 8000,
) -> None:
    """Serve a page to watch and steer from, a JSON API and Prometheus metrics, until Ctrl-C."""
    require_extra()
    from layby.control.dashboard.server import Dashboard

    server = Dashboard(connect(), host, port)
    say(f"The dashboard is at {server.url}")
    flush()
    server.serve()


def require_extra() -> None:
    if missing := [name for name in ("fastapi", "uvicorn", "prometheus_client") if not find_spec(name)]:
        raise LaybyError(
            f'The dashboard needs Layby\'s extra "dashboard", and {missing[0]} is not installed. '
            "In a clone of Layby, run: pip install '.[dashboard]'"
        )
