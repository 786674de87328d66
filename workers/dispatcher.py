"""A worker's heartbeat, and its claims. It has a thread of its own, so it goes on whatever Celery is doing."""

from __future__ import annotations

import itertools
import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from layby.broker_config.coordinator import Entry
from layby.control import entries, recovery
from layby.control.deployment import Deployment
from layby.control.holds import catch_up_after_outage
from layby.control.members import WorkerInfo
from layby.errors import LaybyError
from layby.workers.feeds import Feed

_CLAIMS_AT_ONCE = 4

log = logging.getLogger("layby")


@dataclass
class _Job:
    entry: Entry
    suspect: bool


class Dispatcher:
    def __init__(self, deployment: Deployment, info: WorkerInfo, feed: Feed, stopping: Callable[[], bool]) -> None:
        self.id = secrets.token_hex(8)
        """A worker's identity is its process, not its name."""
        self.info = info
        self.finished: list[str] = []
        self.lanes_with_suspects: set[str] = set()
        self.trouble = ""
        self._deployment = deployment
        self._feed = feed
        self._stopping = stopping
        self._jobs: dict[str, _Job] = {}
        self._claims = itertools.count()
        self._lanes = list(info.lanes)
        self._woken = threading.Event()
        self._pass_on = False
        self._over = False
        self._thread = threading.Thread(target=self._keep_going, name="layby-dispatcher", daemon=True)

    @property
    def busy(self) -> int:
        return len(self._jobs)

    def start(self) -> None:
        self._thread.start()

    def wake(self, *, only_us: bool = False) -> None:
        """`only_us`: no other worker got this hint, so we pass it on if we cannot use it."""
        self._pass_on |= only_us
        self._woken.set()

    def progressed(self, run_id: str) -> None:
        for job in list(self._jobs.values()):
            if job.suspect and job.entry.id == run_id:
                job.suspect = False
                self.wake()

    def retire(self) -> None:
        """After the pool has stopped: give back whatever is still ours, and leave the list of workers."""
        self._over = True
        self.wake()
        self._thread.join(10)
        coordinator = self._deployment.coordinator
        try:
            recovery.orphan(self._deployment, coordinator.find("owner", self.id))
            coordinator.retire(self.id)
            recovery.recover_orphans(self._deployment)
        except LaybyError as problem:
            log.warning("This worker could not sign off, so it will be declared lost. %s", problem)

    def _keep_going(self) -> None:
        next_beat, said = 0.0, ""
        while not self._over:
            self._woken.clear()
            try:
                if time.monotonic() >= next_beat:
                    next_beat = time.monotonic() + min(0.5, self.info.timeout / 5)
                    self._beat()
                self._fill_slots(next_beat)
                said = ""
            except LaybyError as problem:
                if str(problem) != said:
                    log.warning("This worker takes no runs for now. %s", said := str(problem))
            except Exception:
                log.exception("The dispatcher failed, and goes on.")
            self._woken.wait(max(0, next_beat - time.monotonic()))

    def _beat(self) -> None:
        coordinator = self._deployment.coordinator
        self._feed.drop_dead_jobs()
        # Read before the beat: a job that ends in between has given its run up by itself.
        live = set(self._jobs)
        info = self.info.model_copy(update={"stopping": self._stopping(), "trouble": self.trouble})
        owned = coordinator.beat(self.id, info.model_dump_json())
        # A child of the pool died, or the reply to a claim was lost.
        if dropped := {run_id: token for run_id, token in owned.items() if token not in live}:
            found = coordinator.get(list(dropped))
            recovery.orphan(self._deployment, [entry for entry in found if entry and entry.token == dropped[entry.id]])

    def _fill_slots(self, until: float) -> None:
        pass_on, self._pass_on = self._pass_on, False
        dry: set[str] = set()
        while self._free_slots() and len(dry) < len(self._lanes):
            if time.monotonic() > until:
                self.wake(only_us=pass_on)
                return
            # The lanes take turns, so that one's backlog does not starve another.
            self._lanes.append(lane := self._lanes.pop(0))
            if lane not in dry and not self._claim_from(lane):
                dry.add(lane)
        if pass_on and not self._free_slots():
            self._deployment.hints.wake_all()

    def _claim_from(self, lane: str) -> bool:
        catch_up_after_outage(self._deployment)
        queues = list(self.info.agents)
        limit = min(_CLAIMS_AT_ONCE, self._free_slots())
        claimed: Sequence[Entry] = []
        # Runs that may be what kills their process never share one, so that the innocent get through.
        alone = self._feed.isolated or not any(job.suspect for job in list(self._jobs.values()))
        if alone and lane in self.lanes_with_suspects:
            claimed = self._claim(lane, [queue + entries.SUSPECT for queue in queues], 1)
        claimed = claimed or self._claim(lane, queues, limit)
        for entry in claimed:
            self._jobs[entry.token] = _Job(entry, entry.queue.endswith(entries.SUSPECT))
            self._feed.submit(entry, self._ended)
        return bool(claimed)

    def _claim(self, lane: str, queues: list[str], limit: int) -> list[Entry]:
        token = f"{self.id}.{next(self._claims)}"
        return self._deployment.coordinator.claim(
            self.id, self.info.name, token, [(lane, queue) for queue in queues], limit
        )

    def _free_slots(self) -> int:
        closed = self._stopping() or self.trouble or not self._feed.open
        return 0 if closed else max(0, self.info.concurrency - len(self._jobs))

    def _ended(self, entry: Entry, finished: bool) -> None:
        if self._jobs.pop(entry.token, None) and finished:
            self.finished.append(entry.id)
        self.wake()
