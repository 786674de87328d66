"""`layby status`, `pause` and `resume`."""

from __future__ import annotations

import sys
import time
from typing import Annotated

import typer

from layby.checkpoints.names import check_name
from layby.cli import lane_views
from layby.cli.arguments import AsJson, Timeout, connect, duration
from layby.cli.output import NOT_YET, complain, console, emit, progress, say
from layby.control import holds
from layby.control import status as statuses
from layby.control.status import Status
from layby.errors import BadInput, PauseUnconfirmed, Unavailable

Lanes = Annotated[list[str], typer.Argument(metavar="LANE", help="One or more lanes.", show_default=False)]


def status(
    lane: Annotated[str | None, typer.Argument(metavar="LANE", help="Only this lane.", show_default=False)] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every second, until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show lanes, holds, steps in flight, leases and workers."""
    if watch and as_json:
        raise BadInput("--json prints one document, so it does not go with --watch.")
    deployment, lanes = connect(), _named([] if lane is None else [lane])
    report = statuses.status(deployment, lanes)
    if not report.lanes:
        # Most often the settings are missing, or the command ran in another folder.
        report = report.model_copy(update={"notes": [*report.notes, f"The store is {deployment.store.location}"]})
    _print(report, as_json)
    while watch:
        sys.stdout.flush()
        time.sleep(1)
        try:
            report = statuses.status(deployment, lanes)
        except Unavailable as outage:
            complain(f"The above is out of date. {outage}")
        else:
            console().clear()
            say()
            lane_views.show(report)


def pause(
    lanes: Lanes,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever looks next.")] = "",
    wait: Annotated[bool, typer.Option("--wait", help="Return only when no step is in flight.")] = False,
    timeout: Timeout = None,
    create: Annotated[bool, typer.Option("--create", help="Hold a lane that does not exist yet.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop lanes. Steps in flight finish and are checkpointed, no other starts, and other lanes keep going."""
    deployment, limit, lanes = connect(), duration(timeout), _named(lanes)
    waiting = wait or limit is not None
    try:
        holds.pause(deployment, lanes, reason=reason, create=create)
        try:
            with progress() as update:
                report = statuses.wait_until_drained(
                    deployment, lanes, limit if waiting else 0, lambda now: update(lane_views.drain_progress(now))
                )
        except Unavailable as outage:
            raise PauseUnconfirmed(f"The hold is in place, but the drain could not be followed. {outage}") from None
        except KeyboardInterrupt:
            complain(f"Stopped waiting. The hold stays in place until: layby resume {' '.join(lanes)}")
            raise
    except PauseUnconfirmed as problem:
        if as_json:
            emit({"lanes": [], "workers": [], "notes": [str(problem)]})
        raise
    _print(report, as_json, with_workers=False)
    undrained = [lane for lane in report.lanes if waiting and lane.state != "paused"]
    for lane in undrained:
        complain(lane.why_not_drained())
    if undrained:
        raise typer.Exit(NOT_YET)


def resume(
    lanes: Lanes,
    check: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE", help="Resume nothing: replay the parked runs against this code, running no step."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Let lanes run again. Each parked run carries on from its last checkpoint, on any worker."""
    deployment, lanes = connect(), _named(lanes)
    if check is not None:
        from layby.cli.checking import check_code

        check_code(deployment, lanes, check, as_json)
        return
    holds.resume(deployment, lanes)
    report = statuses.status(deployment, lanes)
    _print(report, as_json, with_workers=False)
    still_held = [lane for lane in report.lanes if lane.holds]
    for lane in still_held:
        complain(f'Lane "{lane.name}" stays paused, held by: {", ".join(hold.name for hold in lane.holds)}.')
    if still_held:
        raise typer.Exit(NOT_YET)


def _named(lanes: list[str]) -> list[str]:
    return [check_name("lane name", lane) for lane in dict.fromkeys(lanes)]


def _print(report: Status, as_json: bool, with_workers: bool = True) -> None:
    if as_json:
        emit(report)
    else:
        lane_views.show(report, with_workers=with_workers)
