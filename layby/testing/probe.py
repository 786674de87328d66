"""The real runner, with a hand on its journal and its context."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from layby.broker_config.coordinator.data import RunRow
from layby.checkpoints.format.records import Attempt, Checkpoint, Record, StepKind, WaitOpened
from layby.control.ownership.owned_run import Fenced
from layby.testing.boundaries import END, described
from layby.workers import halts
from layby.workers.definitions.agent import Definition
from layby.workers.engine.environment import Environment
from layby.workers.engine.worker_run import WorkerRun
from layby.workers.identity.arguments import Arguments
from layby.workers.identity.call import Call
from layby.workers.operations import waits
from layby.workers.operations.operations import Operations, Pending
from layby.workers.runner import Runner

if TYPE_CHECKING:
    from layby.testing.simulation import Simulation


class ProbedRun(WorkerRun):
    def __init__(self, simulation: Simulation, env: Environment, row: RunRow) -> None:
        super().__init__(env, row)
        self.crashed = False
        self._simulation = simulation

    def append(self, *records: Record) -> None:
        simulation, run_id = self._simulation, self.row.id
        records = tuple(
            simulation.chance.with_same_jitter(run_id, each) if isinstance(each, Attempt) else each for each in records
        )
        if any(_interrupted(each) for each in records):
            simulation.error, self.crashed = KeyboardInterrupt(), True
        for after in filter(None, map(described, records)):
            self.reach(after)
        if self.crashed and not any(map(self._outlives_crash, records)):
            simulation.lost.update({(run_id, each.step): each for each in records if isinstance(each, Checkpoint)})
            raise Fenced
        super().append(*records)
        for record in records:
            if isinstance(record, WaitOpened):
                simulation.answer(run_id, record.step)
        if self.crashed:
            raise Fenced

    def reach(self, after: str) -> None:
        upset = self._simulation.boundaries.reach(self.row.agent, after)
        self.crashed |= upset == "crash"
        if upset == "pause":
            self._simulation.pause()

    def _outlives_crash(self, record: Record) -> bool:
        """No agent can help a repeat of these: `acquire` has no idempotency key, and `resolve` takes no failure."""
        if not isinstance(record, Checkpoint | Attempt):
            return False
        is_lease = isinstance(record, Checkpoint) and record.kind == "lease"
        return is_lease or (record.failure is not None and record.step in self.history.intents)


class ProbedRunner(Runner):
    owned: ProbedRun

    def __init__(self, simulation: Simulation, env: Environment, row: RunRow, earlier: WorkerRun | None) -> None:
        super().__init__(env, row)
        self.owned = ProbedRun(simulation, env, row)
        if earlier:
            # An agent that sleeps in a loop would otherwise have its whole journal parsed for each sleep.
            self.owned.history, self.owned.pages = earlier.history, earlier.pages

    def conclude(self) -> None:
        halt = self.execution.branches.halt
        if halt is None or halt.cause == "failed":
            self.owned.reach(END)
        if self.owned.crashed:
            self.execution.stop(halts.FENCED)
        super().conclude()


def probed(simulation: Simulation, agent: Definition[..., Any]) -> Definition[..., Any]:
    """A copy of the agent, whose context reports to the simulation."""

    def function(context: Any, /, *args: Any, **kwargs: Any) -> Any:
        context._do = _Operations(simulation, context._do)
        return agent.function(context, *args, **kwargs)

    # Worked out now, while they can be read from the agent's own annotations.
    _ = agent.info
    stand_in = copy.copy(agent)
    stand_in.function = function
    return stand_in


class _Operations(Operations):
    def __init__(self, simulation: Simulation, real: Operations) -> None:
        vars(self).update(vars(real))
        self._simulation = simulation
        self._identify = self.execution.identify
        self.execution.identify = self._noting_waits  # type: ignore[method-assign]

    def spawn(self, agent: Definition[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Pending:
        if isinstance(agent, Definition):
            self._simulation.serve(agent)
        return super().spawn(agent, args, kwargs)

    def uuid(self) -> Pending:
        if self.in_step:
            return super().uuid()
        call = self.execution.identify("value", "uuid")
        value = self._simulation.chance.uuid(self.execution.run_id, call.id)
        return waits.recorded_value(self.execution, call, uuid.UUID, lambda: value)

    def _noting_waits(self, kind: StepKind, name: str, arguments: str | Arguments = "") -> Call:
        call = self._identify(kind, name, arguments)
        if kind == "signal":
            self._simulation.script.asked(self.execution.run_id, call.id, name, self.execution.now())
        return call


def _interrupted(record: Record) -> bool:
    """The runner takes Ctrl-C in the agent's code for a failure of that code."""
    failure = getattr(record, "failure", None)
    return failure is not None and failure.type_name == KeyboardInterrupt.__name__
