"""`layby start`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from layby.checkpoints.codec import plain
from layby.checkpoints.names import check_name, unknown
from layby.cli.arguments import AsJson, Timeout, connect, duration, json_value
from layby.cli.input_files import read_inputs
from layby.cli.output import FAILED, NOT_YET, complain, emit, preview, progress, say, table
from layby.control import rebuild, runs
from layby.control.catalog import CATALOG, AgentInfo
from layby.control.control_log import CONTROL_LOG
from layby.control.deployment import Deployment
from layby.control.inputs import SchemaCheck
from layby.control.starting import NewRun, start_runs
from layby.errors import BadInput


def start(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="Its name, or NAME@VERSION.", show_default=False)],
    given: Annotated[
        str | None, typer.Option("--input", metavar="JSON", help="Its arguments, as a JSON object.")
    ] = None,
    from_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="One run for each input: JSON Lines or an array. - reads stdin.")
    ] = None,
    run_id: Annotated[
        str | None,
        typer.Option(
            "--id", metavar="ID", help="The same id and input again give the same run. For a file: ID-1, ID-2..."
        ),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the results.")] = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Start runs of an agent. A paused lane accepts them too, and keeps them."""
    if given is not None and from_file is not None:
        raise BadInput("Give either --input or --from-file.")
    if run_id is not None:
        check_name("run id", run_id)
    deployment, limit = connect(), duration(timeout)
    if from_file is None:
        inputs, ids = [("The input", json_value("{}" if given is None else given, "--input"))], [run_id]
    else:
        inputs = read_inputs(from_file)
        ids = [run_id and f"{run_id}-{number}" for number in range(1, len(inputs) + 1)]
    info = _find_agent(deployment, agent)
    check = SchemaCheck(info.input_schema or {"type": "object"})
    with progress() as update:
        new = []
        for (place, value), each_id in zip(inputs, ids, strict=True):
            new.append(NewRun(check.encode(value, f'{place} does not fit "{info.name}"'), each_id))
            update(f"Checked {len(new)} of {len(inputs)} inputs.")
        started = start_runs(
            deployment, info, new, on_progress=lambda count: update(f"Started {count} of {len(new)} runs.")
        )
    if CONTROL_LOG.cached(deployment.pulse()).state.holds_on(info.lane):
        complain(f'Lane "{info.lane}" is paused. It keeps its runs until: layby resume {info.lane}')
    if wait or limit is not None:
        _wait(deployment, started, limit, as_json)
    elif as_json:
        emit({"runs": [{"id": each} for each in started]})
    else:
        say("\n".join(started))


def _find_agent(deployment: Deployment, name: str) -> AgentInfo:
    catalog = CATALOG.latest(deployment, rebuild.ready(deployment)).state
    if info := catalog.newest(name):
        return info
    known = {name for agent in catalog.agents for name in (agent.name, agent.key)}
    raise unknown(
        "agent", name, known, "" if known else "Workers publish their agents when they boot: layby worker MODULE"
    )


def _wait(deployment: Deployment, run_ids: list[str], limit: float | None, as_json: bool) -> None:
    with progress() as update:
        settled = runs.wait_for_runs(
            deployment, run_ids, limit, lambda done: update(f"{done} of {len(run_ids)} runs are over.")
        )
    outcomes: list[dict[str, Any]] = []
    for run_id in run_ids:
        entry = settled.get(run_id) or runs.require(deployment, run_id)
        result = plain(runs.result(deployment, entry)) if entry.state == "completed" else None
        outcomes.append({**dict(runs.status_of(deployment, entry)), "result": result})
    if as_json:
        emit({"runs": outcomes})
    else:
        width = 2000 if len(outcomes) == 1 else 80
        rows = [(each["id"], each["state"], each["reason"] or preview(each["result"], width)) for each in outcomes]
        table(["run", "state", "result"], rows)
    if any(entry.state != "completed" for entry in settled.values()):
        raise typer.Exit(FAILED)
    if unsettled := len(set(run_ids) - settled.keys()):
        complain(f"The wait ran out. Runs that carry on: {unsettled}.")
        raise typer.Exit(NOT_YET)
