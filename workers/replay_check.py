"""`layby resume --check`: replays unfinished runs against new code, without running a step or writing anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from layby.broker_config.coordinator.data import Entry
from layby.checkpoints.format.records import Model
from layby.checkpoints.names import quoted
from layby.checkpoints.stores.protocol import in_parallel
from layby.control.deployment import Deployment
from layby.control.runs import lookup
from layby.errors import Damaged
from layby.workers.definitions.agent import Definition
from layby.workers.engine.environment import Host
from layby.workers.runner import Runner

_UNFINISHED = ("queued", "running", "paused", "waiting", "blocked")


class Misfit(Model):
    run: str
    step: str | None = None
    step_id: str | None = None
    reason: str


def rehearse(
    deployment: Deployment, agents: Mapping[str, Definition[..., Any]], lanes: Sequence[str]
) -> tuple[int, list[Misfit]]:
    """How many runs were replayed, and those that the code would block or strand."""
    host = Host(deployment, agents, rehearsing=True)
    found = [entry for lane in lanes for entry in lookup.matching(deployment, lane, _UNFINISHED)]
    return len(found), [misfit for misfit in in_parallel(lambda entry: _misfit(host, entry), found) if misfit]


def _misfit(host: Host, entry: Entry) -> Misfit | None:
    if entry.agent not in host.agents:
        return Misfit(
            run=entry.id, reason=f"The code has no agent {quoted(entry.agent)}, so no worker would take the run."
        )
    if all(agent.lane != entry.lane for agent in host.agents.values()):
        return Misfit(run=entry.id, reason=f'The code has no lane "{entry.lane}", so no worker would take the run.')
    runner = Runner(host, entry)
    try:
        halt = runner.rehearse()
    except Damaged as problem:
        return Misfit(run=entry.id, reason=str(problem))
    history = runner.claim.history
    if halt and halt.cause == "blocked":
        name = history.checkpoints[halt.step].name if halt.step else None
        return Misfit(run=entry.id, step=name, step_id=halt.step or None, reason=halt.problem)
    # A run that fails on a recorded failure would have done so with the old code too.
    if halt and halt.failure and not runner.failed_steps:
        message = halt.failure.message(host.deployment.keyring)
        return Misfit(run=entry.id, reason=f"The run would fail with {halt.failure.type_name}: {message}")
    return None
