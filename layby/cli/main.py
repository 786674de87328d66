"""The list of commands, and how errors become messages and exit codes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from layby.cli import lanes, run_actions, runs, starting, worker
from layby.cli.output import BAD_INPUT, FAILED, NOT_YET, complain
from layby.errors import BadInput, DrainTimeout, LaybyError, PauseUnconfirmed

cli = typer.Typer(
    name="layby",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 not yet. Settings come from LAYBY_* variables.",
)


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        cli.command(rich_help_panel=panel)(command)


_add("Lanes", lanes.status, lanes.pause, lanes.resume)
_add("Runs", starting.start, runs.runs, runs.show)
_add("Runs", run_actions.signal, run_actions.cancel, run_actions.retry, run_actions.resolve)
_add("Deployment", worker.worker)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"layby {version('layby')}")
        raise typer.Exit


@cli.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Run long agents on Celery workers, stop them at any moment, and lose nothing."""


def main() -> None:
    try:
        cli(prog_name="layby")
    except LaybyError as problem:
        complain(str(problem))
        not_yet = isinstance(problem, PauseUnconfirmed | DrainTimeout)
        sys.exit(BAD_INPUT if isinstance(problem, BadInput) else NOT_YET if not_yet else FAILED)
