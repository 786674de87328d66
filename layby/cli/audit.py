"""`layby audit`."""

from __future__ import annotations

import itertools
from typing import Annotated

import typer

from layby.cli.arguments import AsJson, OneLane, connect
from layby.cli.output import FAILED, complain, emit, safe, say, table
from layby.control.log import audit as trail
from layby.control.times import rfc3339


def audit(
    lane: OneLane = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check that no record was edited or is missing.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, max=10**9, metavar="N", help="Only the latest N.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show who did what and why, oldest first. With --verify, a broken chain of digests exits with 1."""
    deployment = connect()
    checked = trail.verify(deployment) if verify else None
    events = list(itertools.islice(trail.events(deployment, lane), limit))[::-1] if as_json or not verify else []
    if as_json:
        emit({"events": events, **({"ok": not checked.problems, **dict(checked)} if checked else {})})
    elif checked:
        for problem in checked.problems:
            complain(safe(problem))
        verdict = "The trail is broken." if checked.problems else "The trail is whole."
        say(f"{verdict} Records: {checked.records}. Digest of the last: {checked.digest or 'none'}")
    elif events:
        table(
            ["at", "by", "action", "lane", "run", "hold", "detail", "reason"],
            [
                (rfc3339(each.at), each.by, each.action, each.lane, each.run, each.hold, each.detail, each.reason)
                for each in events
            ],
        )
    else:
        say("No action has been recorded yet.")
    if checked and checked.problems:
        raise typer.Exit(FAILED)
