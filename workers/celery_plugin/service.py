"""Everything that Layby adds to one Celery worker, from boot to shutdown."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from layby.broker_config.broker.backlog import QueueAddress
from layby.broker_config.coordinator.data import is_held
from layby.checkpoints.format import envelope
from layby.checkpoints.stores.create_only import require_create_only
from layby.control.deployment import Deployment
from layby.control.log import catalog
from layby.control.log.control_log import CONTROL_LOG
from layby.control.state import rebuild
from layby.control.state.members import WorkerInfo
from layby.workers.definitions.agent import Definition
from layby.workers.plain_tasks.dispatcher import PlainDispatcher
from layby.workers.plain_tasks.gate import PlainGate
from layby.workers.process import child_processes, liveness, local_workers
from layby.workers.process.companion import Companion
from layby.workers.process.dispatcher import Dispatcher
from layby.workers.process.pools import PoolAdapter, PreforkAdapter, ThreadAdapter
from layby.workers.process.slots import Slots
from layby.workers.process.upkeep import Upkeep

log = logging.getLogger("layby")


class Service:
    adapter: PoolAdapter
    dispatcher: Dispatcher
    _companion: Companion
    plain_gate: PlainGate | None = None
    """Only where the app has tasks of its own."""

    def __init__(
        self,
        deployment: Callable[[], Deployment],
        agents: Mapping[str, Definition[..., Any]],
        lanes: list[str],
        plain_lanes: Mapping[str, QueueAddress] | None,
    ) -> None:
        self.lanes = lanes
        self.held: Sequence[str] = []
        self.consumer_rounds: int | None = None
        """None while Celery has no connection to the broker."""
        self.slots = Slots(deployment, agents)
        self.deployment = deployment()
        self._deployment_of_process = deployment
        self._agents = agents
        self._plain_lanes = plain_lanes
        self._holds_number = -1
        self._intervals: Mapping[str, float] = {}
        self._upkeep: Upkeep | None = None

    def prepare(self) -> None:
        """Check the deployment and publish our agents. Raises a LaybyError if the worker must not start."""
        deployment = self.deployment
        if file := deployment.settings.liveness_file:
            liveness.prepare(file)
        agents = [agent.info for agent in self._agents.values()]
        snapshot = rebuild.ready(deployment)
        require_create_only(deployment.store)
        catalog.publish(deployment, snapshot, agents, self.lanes, replace=True, plain_lanes=self._plain_lanes)
        head = CONTROL_LOG.sync(deployment, snapshot)
        self.note_holds(head.number, head.state.rules().held)
        self._intervals = head.state.rules().intervals
        child_processes.prepare()

    def start(self, worker: Any, kind: str) -> None:
        name, pool, concurrency = worker.hostname, worker.pool, worker.max_concurrency or worker.concurrency
        timeout = self.deployment.settings.worker_timeout
        agents = list(self._agents)
        info = WorkerInfo(
            name=name,
            lanes=self.lanes,
            agents=agents,
            pool=kind,
            concurrency=concurrency,
            timeout=timeout,
            key_ids=self.deployment.keyring.key_ids,
            format=envelope.FORMAT,
        )
        self.adapter = PreforkAdapter(pool, bool(worker.use_eventloop)) if kind == "prefork" else ThreadAdapter(pool)
        parts = self.deployment, info, self.adapter, self.slots.is_stopping
        if self._plain_lanes is None:
            self.dispatcher = Dispatcher(*parts)
        else:
            self.dispatcher = PlainDispatcher(*parts, worker, {agent.lane for agent in self._agents.values()})
            self.plain_gate = self.dispatcher.gate
            self.plain_gate.held, self.plain_gate.on_holds = self.held, self.note_holds
        self.dispatcher.pacing.intervals = self._intervals
        if not self.adapter.isolated:
            self.slots.on_progress = self.dispatcher.progressed
        child_processes.expose_streams()
        local_workers.announce(self.deployment, self.dispatcher.id)
        duties = [self.dispatcher.heartbeat.duty]
        if file := self.deployment.settings.liveness_file:
            duties.append(liveness.start(file, self.deployment.coordinator, self._loops()))
        self._companion = Companion(self._deployment_of_process, self.dispatcher.id, duties)
        self._companion.start()
        self._upkeep = Upkeep(self.deployment, self.dispatcher, self._companion, self.note_holds)
        self.dispatcher.start()
        self._upkeep.start()
        log.info("Worker %s serves the lanes %s, with %d slots (%s).", name, ", ".join(self.lanes), concurrency, kind)

    def note_holds(self, number: int, held: Sequence[str]) -> None:
        """Only decides which queues are consumed. The gate does not rely on it."""
        if number > self._holds_number:
            self._holds_number, self.held = number, held
            if self.plain_gate:
                self.plain_gate.held = held

    def is_closed(self, lane: str) -> bool:
        """Whether to stay off the lane's queue. A task that waits here for long would time out in the broker."""
        gate = self.plain_gate
        return is_held(self.held, lane) or bool(gate and (gate.shut or self.dispatcher.trouble))

    def _loops(self) -> list[liveness.Rounds]:
        # Not upkeep, which may spend a long time on a rebuild. Celery's timers stop with a shutdown.
        return [
            lambda: self.dispatcher.rounds,
            lambda: self.dispatcher.heartbeat.rounds,
            lambda: None if self.slots.is_stopping() else self.consumer_rounds,
            lambda: 0 if self._has_stopped_working() else None,
        ]

    def _has_stopped_working(self) -> bool:
        """It takes no work, and has none in flight that a restart would lose."""
        dispatcher, stalled = self.dispatcher, self.adapter.stalled
        in_flight = (dispatcher.busy and not stalled) or (self.plain_gate and len(self.plain_gate.flights))
        return not in_flight and bool(stalled or dispatcher.failing or dispatcher.trouble or self.slots.is_stopping())

    def finish(self) -> None:
        if self._upkeep:
            self._upkeep.stop()
            self._companion.stop()
            self.dispatcher.retire()
            self._upkeep = None
