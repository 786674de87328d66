"""A worker's claims. It has a thread of its own, so it goes on whatever Celery is doing."""

from __future__ import annotations

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from layby.broker_config.coordinator.data import RunRow, suspect_queue
from layby.broker_config.coordinator.protocol import Coordinator
from layby.control.deployment import Deployment
from layby.control.ownership import takeover
from layby.control.rules.holds import catch_up_after_outage
from layby.control.state.members import WorkerInfo
from layby.errors import LaybyError
from layby.workers.process.heartbeat import Heartbeat
from layby.workers.process.pools import PoolAdapter

_CLAIMS_AT_ONCE = 4
_LOOK_EVERY = 0.5
_CHECK_PROCESSES_EVERY = 0.1

log = logging.getLogger("layby")


@dataclass
class _Job:
    row: RunRow
    suspect: bool


class Dispatcher:
    def __init__(
        self, deployment: Deployment, info: WorkerInfo, adapter: PoolAdapter, stopping: Callable[[], bool]
    ) -> None:
        self.id = secrets.token_hex(8)
        """A worker's identity is its process, not its name."""
        self.info = info
        self.finished: list[str] = []
        self.lanes_with_suspects: set[str] = set()
        self.trouble = ""
        self.pacing = Pacing()
        self.rounds = 0
        self.failing = False
        """Its last search for work ended in an error that no outage explains."""
        self._deployment = deployment
        self._adapter = adapter
        self._stopping = stopping
        self._jobs: dict[str, _Job] = {}
        self._settled = 0
        self.heartbeat = Heartbeat(deployment, self.id, self._current_info, self._is_dropped)
        self._lanes = list(info.lanes)
        self._woken = threading.Event()
        self._pass_on = False
        self._over = False
        self._thread = threading.Thread(target=self._keep_going, name="layby-dispatcher", daemon=True)

    @property
    def busy(self) -> int:
        return len(self._jobs)

    def start(self) -> None:
        self.heartbeat.start()
        self._thread.start()

    def wake(self, *, only_us: bool = False) -> None:
        """`only_us`: no other worker got this hint, so we pass it on if we cannot use it."""
        self._pass_on |= only_us
        self._woken.set()

    def progressed(self, run_id: str) -> None:
        for job in list(self._jobs.values()):
            if job.suspect and job.row.id == run_id:
                job.suspect = False
                self.wake()

    def retire(self) -> None:
        """After the pool has stopped: give back whatever is still ours, and leave the list of workers."""
        self._over = True
        self.wake()
        self._thread.join(10)
        self.heartbeat.stop()
        try:
            takeover.sign_off(self._deployment, self.id)
            self._deployment.meter.flush(self._deployment.coordinator)
        except LaybyError as problem:
            log.warning("This worker could not sign off, so it will be declared lost. %s", problem)

    def _keep_going(self) -> None:
        said = ""
        while not self._over:
            self._woken.clear()
            try:
                self._recover_dead_jobs()
                self._fill_slots()
                said, self.failing = "", False
            except LaybyError as problem:
                self.failing = False
                if str(problem) != said:
                    log.warning("This worker takes no runs for now. %s", said := str(problem))
            except Exception:
                self.failing = True
                log.exception("The dispatcher failed, and goes on.")
            self.rounds += 1
            self._rest(self.pacing.park_or_end(_LOOK_EVERY))

    def _rest(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self._adapter.isolated and self._jobs and until - time.monotonic() > _CHECK_PROCESSES_EVERY:
            if self._woken.wait(_CHECK_PROCESSES_EVERY):
                return
            self._recover_dead_jobs()
        self._woken.wait(until - time.monotonic())

    def _recover_dead_jobs(self) -> None:
        """On another thread, because the store may hang. If it fails, the heartbeat and upkeep find the runs."""

        def recover(tokens: dict[str, str]) -> None:
            with suppress(LaybyError):
                takeover.orphan_claims(self._deployment, tokens)
                takeover.recover_orphans(self._deployment)
                self.wake()

        if dead := self._adapter.drop_dead_jobs():
            tokens = {row.id: row.token for row in dead}
            threading.Thread(target=recover, args=(tokens,), name="layby-recovery", daemon=True).start()

    def _current_info(self) -> WorkerInfo:
        return self.info.model_copy(update={"stopping": self._stopping(), "trouble": self.trouble})

    def _is_dropped(self, token: str) -> bool:
        # In this order: a claim is settled only once its runs are among the jobs.
        return int(token.split(".")[1]) < self._settled and token not in self._jobs

    def _fill_slots(self) -> None:
        pass_on, self._pass_on = self._pass_on, False
        dry: set[str] = set()
        while self._free_slots() and len(dry) < len(self._lanes):
            self.rounds += 1
            # The lanes take turns, so that one's backlog does not starve another.
            self._lanes.append(lane := self._lanes.pop(0))
            if lane not in dry and not self._claim_from(lane):
                dry.add(lane)
        if pass_on and not self._free_slots():
            self._deployment.wakeups.wake_all()

    def _claim_from(self, lane: str) -> bool:
        catch_up_after_outage(self._deployment)
        queues = list(self.info.agents)
        room = self.pacing.room(self._deployment.coordinator, lane, min(_CLAIMS_AT_ONCE, self._free_slots()))
        claimed = 0
        # Runs that may be what kills their process never share one, so that the innocent get through.
        alone = self._adapter.isolated or not any(job.suspect for job in list(self._jobs.values()))
        if alone and lane in self.lanes_with_suspects:
            claimed = self._claim(lane, [suspect_queue(queue) for queue in queues], min(1, room))
        claimed = claimed or self._claim(lane, queues, room)
        self.pacing.claimed(lane, claimed)
        return bool(claimed)

    def _claim(self, lane: str, queues: list[str], room: int) -> int:
        """Without room, it still takes a run that is to be cancelled or to take a single step."""
        token, pairs = f"{self.id}.{self._settled}", [(lane, queue) for queue in queues]
        # Any later generation may have been rebuilt from another store. Upkeep checks that first.
        coordinator, checked = self._deployment.coordinator, self._deployment.store_checked_in
        try:
            claimed = coordinator.claim(self.id, self.info.name, token, pairs, room or 1, not room, checked)
            for row in claimed:
                self._jobs[row.token] = _Job(row, row.is_suspect)
                self._adapter.submit(row, self._ended)
        finally:
            self._settled += 1
        return len(claimed)

    def _free_slots(self) -> int:
        closed = self._stopping() or self.trouble or not self._adapter.open
        return 0 if closed else max(0, self.info.concurrency - len(self._jobs))

    def _ended(self, row: RunRow, finished: bool) -> None:
        if self._jobs.pop(row.token, None) and finished:
            self.finished.append(row.id)
        self.wake()


_LOOK_AHEAD = 1.0
_TIME_TO_REACH_THE_GATE = 0.25


class Pacing:
    def __init__(self) -> None:
        self.intervals: Mapping[str, float] = {}
        self._next_claim: dict[str, float] = {}

    def room(self, coordinator: Coordinator, lane: str, wanted: int) -> int:
        if not (interval := self.intervals.get(lane)):
            return wanted
        if time.monotonic() < self._next_claim.get(lane, 0):
            return 0
        # A longest wait below 0 only looks.
        return max(0, min(wanted, math.ceil((_LOOK_AHEAD - coordinator.take_turn(lane, -1)) / interval)))

    def claimed(self, lane: str, count: int) -> None:
        if count and (interval := self.intervals.get(lane)):
            self._next_claim[lane] = time.monotonic() + min(_TIME_TO_REACH_THE_GATE, count * interval)

    def park_or_end(self, longest: float) -> float:
        """Seconds until some lane is worth asking again."""
        now = time.monotonic()
        return min([longest, *(due - now for due in self._next_claim.values() if due > now)])
