"""`layby resume --check`: replays unfinished runs against new code, without running a step or writing anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from layby.broker_config.coordinator.data import RunRow
from layby.checkpoints.format.records import Model
from layby.checkpoints.names import quoted
from layby.checkpoints.stores.protocol import in_parallel
from layby.control.deployment import Deployment
from layby.control.runs import lookup
from layby.errors import Damaged
from layby.workers.definitions.agent import Definition
from layby.workers.engine.environment import Environment
from layby.workers.runner import Runner

_UNFINISHED = ("queued", "running", "paused", "waiting", "blocked")


class Misfit(Model):
    run: str
    step: str | None = None
    step_id: str | None = None
    reason: str


def check_replay(
    deployment: Deployment, agents: Mapping[str, Definition[..., Any]], lanes: Sequence[str]
) -> tuple[int, list[Misfit]]:
    """How many runs were replayed, and those that the code would block, fail or leave with no worker."""
    env = Environment(deployment, agents, replay_only=True)
    found = [row for lane in lanes for row in lookup.matching(deployment, lane, _UNFINISHED)]
    return len(found), [misfit for misfit in in_parallel(lambda row: _misfit(env, row), found) if misfit]


def _misfit(env: Environment, row: RunRow) -> Misfit | None:
    if row.agent not in env.agents:
        return Misfit(run=row.id, reason=f"The code has no agent {quoted(row.agent)}, so no worker would take the run.")
    if all(agent.lane != row.lane for agent in env.agents.values()):
        return Misfit(run=row.id, reason=f'The code has no lane "{row.lane}", so no worker would take the run.')
    runner = Runner(env, row)
    try:
        halt = runner.check_replay()
    except Damaged as problem:
        return Misfit(run=row.id, reason=str(problem))
    history = runner.owned.history
    if halt and halt.cause == "blocked":
        name = history.checkpoints[halt.step].name if halt.step else None
        return Misfit(run=row.id, step=name, step_id=halt.step or None, reason=halt.problem)
    # A run that fails on a recorded failure would have done so with the old code too.
    if halt and halt.failure and not runner.failed_steps:
        message = halt.failure.message(env.deployment.keyring)
        return Misfit(run=row.id, reason=f"The run would fail with {halt.failure.type_name}: {message}")
    return None
