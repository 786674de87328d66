"""`layby worker`."""

from __future__ import annotations

import os
import socket
import sys
from enum import StrEnum
from typing import Annotated

import typer

from layby.checkpoints.names import check_name, quoted
from layby.errors import BadInput


class Pool(StrEnum):
    threads = "threads"
    prefork = "prefork"


class LogFormat(StrEnum):
    text = "text"
    json = "json"


def worker(
    module: Annotated[str, typer.Argument(metavar="MODULE[:APP]", help="The module or file with your agents.")],
    lanes: Annotated[str | None, typer.Option(metavar="A,B", help="Serve only these lanes.")] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Runs at once. Default: 32 threads, or a process for each core."),
    ] = None,
    pool: Annotated[
        Pool | None, typer.Option(help="prefork gives each run a process. Default: threads, or a joined app's pool.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The name that `layby status` shows.")
    ] = None,
    log_format: Annotated[LogFormat | None, typer.Option(help="json writes one object for each line.")] = None,
) -> None:
    """Run agents. On SIGTERM or Ctrl-C, steps in flight finish and runs move to other workers."""
    from layby.loading import load_app

    if name is not None and not (name and name.isprintable() and "%" not in name):
        raise BadInput(f"{quoted(name)} is not a valid worker name. Use printable characters other than %.")
    chosen = None if lanes is None else [check_name("lane name", lane.strip()) for lane in lanes.split(",")]
    if log_format:
        os.environ["LAYBY_LOG_FORMAT"] = log_format.value
    celery = load_app(module).celery
    # Celery's own heartbeats and gossip slow the boot, and only a joined app needs them.
    alone = celery.conf.get("layby_made", False)
    running = celery.Worker(
        hostname=name if name and "@" in name else f"{name or f'layby-{os.getpid()}'}@{socket.gethostname()}",
        queues=chosen,
        concurrency=concurrency,
        pool_cls=pool and pool.value,
        loglevel="INFO",
        quiet=True,
        without_mingle=alone,
        without_gossip=alone,
        without_heartbeat=alone,
    )
    running.start()
    sys.exit(running.exitcode)
