"""`layby resume --check`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

import typer

from layby.cli.output import FAILED, emit, safe, say
from layby.control.deployment import Deployment
from layby.control.status import fleet
from layby.loading import load_app
from layby.workers.replay_check import check_replay


def check_code(deployment: Deployment, lanes: list[str], module: str, as_json: bool) -> None:
    report = fleet.status(deployment, lanes)
    # Whatever the agents print must not mix with the report.
    with redirect_stdout(sys.stderr):
        checked, misfits = check_replay(deployment, load_app(module)._agents, [lane.name for lane in report.lanes])
    if as_json:
        emit({**dict(report), "checked": checked, "would_block": misfits})
    else:
        for misfit in misfits:
            say(f"{misfit.run}: {safe(misfit.reason)}")
        say(f"Runs replayed: {checked}. Runs that this code cannot carry on: {len(misfits)}. Nothing was resumed.")
    if misfits:
        raise typer.Exit(FAILED)
