"""What the lanes and workers are doing, and waiting for a lane to drain."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Literal, get_args

from layby.broker_config.coordinator import ALL_LANES, Entry, Tally
from layby.checkpoints.names import check_name, quoted, unknown
from layby.checkpoints.records import Model, RunState
from layby.control import entries, rebuild
from layby.control.catalog import CATALOG
from layby.control.control_log import CONTROL_LOG, Control
from layby.control.deployment import Deployment
from layby.control.durations import as_time, spoken
from layby.control.members import Presence, presences
from layby.control.recovery import Lookout
from layby.errors import Unavailable


class HoldStatus(Model):
    name: str
    by: str
    reason: str
    at: datetime
    until: datetime | None


class StepInFlight(Model):
    run: str
    step: str
    worker: str
    age: float
    overdue: bool = False


class LostStep(Model):
    run: str
    step: str
    worker: str


class LeaseStatus(Model):
    run: str
    name: str
    seconds_left: float


class LaneStatus(Model):
    """A lane at one moment."""

    name: str
    state: Literal["running", "draining", "paused"]
    in_flight: int
    runs: dict[str, int]
    holds: list[HoldStatus]
    earliest_lease_expiry: datetime | None
    earliest_lease: LeaseStatus | None
    steps: list[StepInFlight]
    between_steps: list[str]
    """Runs that a worker holds with no step in flight. A drain waits for them to park."""
    lost: list[LostStep]
    notes: list[str]

    def why_not_drained(self) -> str:
        if self.state == "running":
            return f'Lane "{self.name}" was resumed before it had drained.'
        return "\n  ".join(
            [
                f'Lane "{self.name}" has not drained yet. The hold stays in place. Still in flight:',
                *(
                    f"run {each.run}, step {quoted(each.step)}, on {each.worker} for {spoken(each.age)}"
                    for each in self.steps
                ),
                *(f"run {run}, between steps" for run in self.between_steps),
            ]
        )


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
    notes: list[str] = []


def status(deployment: Deployment, lanes: Sequence[str] = (), also_known: Collection[str] = ()) -> Status:
    """Report on these lanes, or on all. Where no worker is left to do it, this finds the lost ones."""
    lanes = [check_name("lane name", lane) for lane in lanes if lane != ALL_LANES]
    notes = []
    pulse = deployment.pulse()
    present = presences(deployment)
    anyone_alive = any(presence.info and not presence.overdue for presence in present)
    try:
        CONTROL_LOG.sync(deployment, rebuild.ready(deployment))
        lookout = Lookout(deployment)
        while not anyone_alive and lookout.sweep():
            time.sleep(0.1)
    except Unavailable as outage:
        # With the store away, the coordinator can still say what the workers are waiting for.
        if not (pulse.ready and anyone_alive):
            raise
        notes.append(str(outage))
    return _snapshot(deployment, lanes, also_known).model_copy(update={"notes": notes})


def wait_until_drained(
    deployment: Deployment,
    lanes: Sequence[str],
    timeout: float | None,
    on_progress: Callable[[Status], None] = lambda status: None,
) -> Status:
    """Return when no lane is draining, or when the time is up. The caller reads which from the states."""
    lanes = [lane for lane in lanes if lane != ALL_LANES]
    began = time.monotonic()
    lookout, next_sweep = Lookout(deployment), began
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
                lookout.sweep()
                next_sweep = time.monotonic() + 0.5
        except Unavailable:
            # The hold is stored, so an outage only makes the wait longer.
            if out_of_time:
                raise
        time.sleep(0.02 if waited < 1 else 0.08)


def _snapshot(deployment: Deployment, lanes: Sequence[str], also_known: Collection[str]) -> Status:
    while True:
        pulse = deployment.pulse()
        tally, present = deployment.coordinator.tally(), presences(deployment)
        # Counts from a coordinator that was emptied meanwhile would call every held lane drained.
        if pulse.ready and deployment.pulse().generation == pulse.generation:
            break
        rebuild.ready(deployment)
    control = CONTROL_LOG.cached(pulse).state
    known = {*also_known, *CATALOG.cached(pulse).state.lanes, *control.held_lanes(), *tally.counts} - {ALL_LANES}
    for lane in lanes:
        if lane not in known and lane not in control.clocks:
            raise unknown("lane", lane, known)
    workers = [
        WorkerStatus(
            name=info.name,
            id=presence.id,
            lanes=info.lanes,
            pool=info.pool,
            concurrency=info.concurrency,
            state="silent" if presence.silent > min(3, info.timeout) else "stopping" if info.stopping else "working",
            last_heard=round(presence.silent, 3),
        )
        for presence in present
        if (info := presence.info) and not presence.overdue
    ]
    return Status(
        lanes=[_lane(deployment, lane, control, tally, present, pulse.now) for lane in lanes or sorted(known)],
        workers=sorted(workers, key=lambda worker: worker.name),
    )


def _lane(
    deployment: Deployment, lane: str, control: Control, tally: Tally, present: list[Presence], now: float
) -> LaneStatus:
    coordinator = deployment.coordinator
    counts = {state: tally.counts.get(lane, {}).get(state, 0) for state in get_args(RunState)}
    running = coordinator.page([lane], ["running"], float("inf"), 100_000) if counts["running"] else []
    steps = [step for entry in running for step in steps_in_flight(entry, now)]
    holds = control.holds_on(lane)
    leased = next(iter(coordinator.find("lease", lane, 1)), None)
    return LaneStatus(
        name=lane,
        state="running" if not holds else "draining" if counts["running"] else "paused",
        in_flight=len(steps),
        runs=counts,
        holds=[
            HoldStatus(
                name=hold.name,
                by=hold.by,
                reason=hold.reason,
                at=as_time(hold.at),
                until=None if hold.until is None else as_time(hold.until),
            )
            for hold in holds
        ],
        earliest_lease_expiry=as_time(leased.lease_at) if leased else None,
        earliest_lease=_lease(leased, now) if leased else None,
        steps=sorted(steps, key=lambda step: -step.age),
        between_steps=sorted({entry.id for entry in running} - {step.run for step in steps}),
        lost=[
            LostStep(run=entry.id, step=name, worker=entry.worker)
            for entry in coordinator.find("lost", lane, 1000)
            for name in json.loads(entry.lost)
        ],
        notes=[*_delays(running), *_unserved(lane, tally, present)],
    )


def _lease(entry: Entry, now: float) -> LeaseStatus:
    return LeaseStatus(run=entry.id, name=entry.lease_name, seconds_left=round(entry.lease_at - now, 3))


def steps_in_flight(entry: Entry, now: float) -> list[StepInFlight]:
    return [
        StepInFlight(
            run=entry.id,
            step=flight["name"],
            worker=entry.worker,
            age=round(max(0, now - flight["since"]), 3),
            overdue=now > flight.get("deadline", now),
        )
        for flight in json.loads(entry.flights or "[]")
    ]


def _delays(running: list[Entry]) -> list[str]:
    reasons = [entry.reason for entry in running if entry.reason]
    return [f"{_runs(reasons.count(reason))} held up. {reason}" for reason in sorted(set(reasons))]


def _unserved(lane: str, tally: Tally, present: list[Presence]) -> list[str]:
    serving = [each.info for each in present if each.info and not each.overdue and lane in each.info.lanes]
    return [
        f'{_runs(count)} waiting for a worker on this lane that knows the agent "{agent}".'
        for queue, count in sorted(tally.runnable.get(lane, {}).items())
        if (agent := queue.removesuffix(entries.SUSPECT)) not in (name for info in serving for name in info.agents)
    ]


def _runs(count: int) -> str:
    return "1 run is" if count == 1 else f"{count} runs are"
