"""What the lanes and workers are doing, and waiting for a lane to drain."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Literal

from layby.broker_config.coordinator.data import ALL_LANES
from layby.checkpoints.format.records import Model
from layby.checkpoints.names import check_name, unknown
from layby.control.deployment import Deployment
from layby.control.log.catalog import CATALOG
from layby.control.log.control_log import CONTROL_LOG
from layby.control.ownership.takeover import LostWorkerDetector
from layby.control.rules import holds
from layby.control.state import rebuild
from layby.control.state.members import member_statuses
from layby.control.status import unserved
from layby.control.status.lane import HoldStatus, LaneStatus, hold_status, lane_status
from layby.errors import Unavailable


class WorkerStatus(Model):
    name: str
    id: str
    lanes: list[str]
    pool: str
    concurrency: int
    state: Literal["working", "stopping", "silent"]
    last_heard: float


class Status(Model):
    lanes: list[LaneStatus]
    workers: list[WorkerStatus]
    holds_on_all: list[HoldStatus] = []
    """These also cover lanes that appear later."""
    notes: list[str] = []
    unserved_queues: dict[str, int] = {}
    """In a joined app, the number of messages in each queue that no worker serves. It need not be a lane yet."""

    def with_note(self, note: str) -> Status:
        return self.model_copy(update={"notes": [*self.notes, note]}) if note else self


def status(
    deployment: Deployment, lanes: Sequence[str] = (), also_known: Collection[str] = (), *, thorough: bool = False
) -> Status:
    """Report on these lanes, or on all. Where no worker is left to do it, this finds the lost ones."""
    lanes = [check_name("lane name", lane) for lane in lanes if lane != ALL_LANES]
    notes = []
    snapshot = deployment.snapshot()
    present = member_statuses(deployment)
    anyone_alive = any(member_status.info and not member_status.overdue for member_status in present)
    try:
        CONTROL_LOG.sync(deployment, rebuild.ready(deployment))
        holds.expire(deployment, deployment.snapshot())
        detector = LostWorkerDetector(deployment)
        while not anyone_alive and detector.sweep():
            time.sleep(0.1)
    except Unavailable as outage:
        # With the store away, the coordinator can still say what the workers are waiting for.
        if not (snapshot.ready and anyone_alive):
            raise
        notes.append(str(outage))
    report, queues = _snapshot(deployment, lanes, also_known), {}
    # The rest of the report does not need the broker, and `doctor` says when that is away.
    with suppress(Unavailable):
        catalog = CATALOG.cached(deployment.snapshot()).state
        served = {lane for worker in report.workers for lane in worker.lanes}
        queues = unserved.unserved_queues(deployment, catalog, served, lanes, thorough=thorough)
    for lane in report.lanes:
        if lane.name in queues:
            lane.notes.append(unserved.described(lane.name, queues[lane.name]))
    return report.model_copy(update={"notes": notes, "unserved_queues": queues})


def wait_until_drained(
    deployment: Deployment,
    lanes: Sequence[str],
    timeout: float | None,
    on_progress: Callable[[Status], None] = lambda status: None,
) -> Status:
    """Return when no lane is draining, or when the time is up. The caller reads which from the states."""
    lanes = [lane for lane in lanes if lane != ALL_LANES]
    began = time.monotonic()
    detector, next_sweep = LostWorkerDetector(deployment), began
    while True:
        waited = time.monotonic() - began
        out_of_time = timeout is not None and waited >= timeout
        try:
            rebuild.ready(deployment)
            report = _snapshot(deployment, lanes, ())
            if out_of_time or all(lane.state != "draining" for lane in report.lanes):
                return report
            on_progress(report)
            if time.monotonic() >= next_sweep:
                detector.sweep()
                next_sweep = time.monotonic() + 0.5
        except Unavailable:
            # The hold is stored, so an outage only makes the wait longer.
            if out_of_time:
                raise
        time.sleep(0.02 if waited < 1 else 0.08)


def _snapshot(deployment: Deployment, lanes: Sequence[str], also_known: Collection[str]) -> Status:
    while True:
        snapshot = deployment.snapshot()
        run_counts, present = deployment.coordinator.run_counts(), member_statuses(deployment)
        # Counts from a coordinator that was emptied meanwhile would call every held lane drained.
        if snapshot.ready and deployment.snapshot().generation == snapshot.generation:
            break
        rebuild.ready(deployment)
    control = CONTROL_LOG.cached(snapshot).state
    known = {
        *also_known,
        *CATALOG.cached(snapshot).state.lanes,
        *control.held_lanes(),
        *control.limits,
        *run_counts.counts,
    } - {ALL_LANES}
    for lane in lanes:
        if lane not in known and lane not in control.clocks:
            raise unknown("lane", lane, known)
    workers = [
        WorkerStatus(
            name=info.name,
            id=member_status.id,
            lanes=info.lanes,
            pool=info.pool,
            concurrency=info.concurrency,
            state="silent"
            if member_status.silent > min(3, info.timeout)
            else "stopping"
            if info.stopping
            else "working",
            last_heard=round(member_status.silent, 3),
        )
        for member_status in present
        if (info := member_status.info) and not member_status.overdue
    ]
    return Status(
        lanes=[
            lane_status(deployment, lane, control, run_counts, present, snapshot.now) for lane in lanes or sorted(known)
        ],
        workers=sorted(workers, key=lambda worker: worker.name),
        holds_on_all=[hold_status(hold) for hold in control.holds if hold.lane == ALL_LANES],
    )
