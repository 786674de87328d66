"""`layby signal`, `cancel`, `retry` and `resolve`."""

from __future__ import annotations

from typing import Annotated

import typer

from layby.checkpoints.names import quoted
from layby.checkpoints.records import ENDED
from layby.cli.arguments import AsJson, RunId, connect, json_value
from layby.cli.output import complain, emit, say
from layby.control import run_actions, runs
from layby.control.deployment import Deployment
from layby.control.inputs import SchemaCheck
from layby.errors import BadInput

_CANCEL_PATIENCE = 1.0


def signal(
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The wait's name, or its id from `layby show`.")],
    value: Annotated[str, typer.Argument(metavar="JSON", help="The answer.")] = "null",
    as_json: AsJson = False,
) -> None:
    """Answer a run that waits in ctx.wait_for. An early signal is kept, and none wakes a paused lane."""
    deployment, answer = connect(), _encoded(value, "The answer")
    run_actions.signal(deployment, runs.require(deployment, run), name, answer)
    _report(deployment, [run], as_json, f"Sent {quoted(name)} to run {run}.")


def cancel(run: RunId, as_json: AsJson = False) -> None:
    """End a run. Its steps in flight finish, its leases are released, and its children are cancelled."""
    deployment = connect()
    before = runs.require(deployment, run)
    run_actions.cancel(deployment, before)
    if not before.owner:
        # A worker may have picked the run up only to end it, which takes a moment.
        runs.wait_for_runs(deployment, [run], _CANCEL_PATIENCE)
    if before.state in ENDED:
        message = f"Run {run} had already ended as {before.state}. Nothing was changed."
    elif runs.require(deployment, run).state == "cancelled":
        message = f"Run {run} is cancelled."
    else:
        message = f"Run {run} starts no further step. It ends once a worker has finished its steps and leases."
    _report(deployment, [run], as_json, message)


def retry(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="The run's id.", show_default=False)] = None,
    lane: Annotated[
        str | None, typer.Option("--lane", metavar="LANE", help="Every failed or blocked run of this lane.")
    ] = None,
    keep_checkpoints: Annotated[
        bool, typer.Option("--keep-checkpoints", help="Accept stored results for steps whose arguments changed.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Carry a failed or blocked run on. Finished steps are not repeated; an expired lease is acquired again."""
    if (run is None) == (lane is None):
        raise BadInput("Give either a run's id or --lane.")
    deployment = connect()
    if run is not None:
        run_actions.retry(deployment, runs.require(deployment, run), keep_checkpoints=keep_checkpoints)
        _report(deployment, [run], as_json, f"Run {run} will carry on from its last checkpoint.")
        return
    retried = []
    for entry in list(runs.matching(deployment, lane, ["failed", "blocked"])):
        try:
            run_actions.retry(deployment, entry, keep_checkpoints=keep_checkpoints)
        except BadInput as refusal:
            # One that only `resolve` frees stays as it is.
            complain(str(refusal))
        else:
            retried.append(entry.id)
    _report(deployment, retried, as_json, f"Runs that will carry on from their last checkpoint: {len(retried)}.")


def resolve(
    run: RunId,
    step: Annotated[str, typer.Argument(metavar="STEP", help="An id from `layby show`, or a name only one step has.")],
    result: Annotated[str | None, typer.Option(metavar="JSON", help="It took effect, with this result.")] = None,
    rerun: Annotated[bool, typer.Option("--rerun", help="It did not take effect: run it again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Settle a once=True step whose outcome a crash left unknown."""
    if rerun == (result is not None):
        raise BadInput("Give either --result JSON or --rerun.")
    deployment, value = connect(), None if result is None else _encoded(result, "The result")
    run_actions.resolve(deployment, runs.require(deployment, run), step, value)
    complain("Warning: the lost worker may still be alive, and may yet finish this step. Make sure that it is gone.")
    _report(
        deployment,
        [run],
        as_json,
        f"Run {run} will carry on {'by running the step again' if rerun else 'with that result'}.",
    )


def _encoded(text: str, what: str) -> bytes:
    return SchemaCheck({}).encode(json_value(text, what, "true, 42 or '\"some text\"'"), f"{what} cannot be stored")


def _report(deployment: Deployment, run_ids: list[str], as_json: bool, message: str) -> None:
    if as_json:
        emit({"runs": [runs.brief(runs.require(deployment, run_id)) for run_id in run_ids]})
    else:
        say(message)
