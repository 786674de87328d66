"""A joined app's plain Celery tasks, as operators see them. They have no checkpoints, and the store knows of none."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from layby.broker_config.coordinator.data import RunCounts, RunRow
from layby.checkpoints.format.records import Model
from layby.control.deployment import Deployment

_UNHEARD = "unheard"
_NAME_LOST_FOR = 3600.0


class TaskInFlight(Model):
    """A plain task that a worker was admitted to."""

    id: str
    name: str
    worker: str
    age: float
    checkpointed: bool = False


@dataclass
class PlainTasks:
    running: list[TaskInFlight] = field(default_factory=list)
    lost: list[TaskInFlight] = field(default_factory=list)
    unheard: bool = False
    """More may be running, on workers that have not reported since the coordinator lost its state."""


def report_text(worker: str, tasks: Sequence[tuple[str, str, float]]) -> str:
    """What a worker tells the coordinator of its tasks on one lane: the id, name and start of each."""
    return json.dumps([worker, tasks]) if tasks else ""


def on_lane(deployment: Deployment, lane: str, now: float) -> PlainTasks:
    reports = deployment.coordinator.task_reports(lane, _NAME_LOST_FOR)
    found = PlainTasks(unheard=reports is None)
    for report in reports or ():
        if report.member == _UNHEARD:
            found.unheard = not report.lost
            continue
        worker, tasks = json.loads(report.text)
        (found.lost if report.lost else found.running).extend(
            TaskInFlight(id=task_id, name=name, worker=worker, age=round(max(0, now - since), 3))
            for task_id, name, since in tasks
        )
    found.running.sort(key=lambda task: -task.age)
    return found


def is_drained(lane: str, run_counts: RunCounts, tasks: PlainTasks) -> bool:
    """Whether no worker owns a run on the lane, runs a plain task on it, or may still report one."""
    return not (run_counts.counts.get(lane, {}).get("running") or tasks.running or tasks.unheard)


def await_reports(deployment: Deployment, lanes: Sequence[str]) -> None:
    """Stand in for the workers from before a rebuild, as one that is silent and so is lost after the usual timeout."""
    if lanes:
        deployment.coordinator.report_tasks(_UNHEARD, 1, dict.fromkeys(lanes, _UNHEARD), {})


class StepInFlight(Model):
    run: str
    step: str
    worker: str
    age: float
    overdue: bool = False
    once: bool = False
    """Were its worker killed now, a person would have to settle its outcome."""
    likely_seconds_left: float | None = None
    """None if no recent step of that name took as long."""


def steps_in_flight(row: RunRow, now: float) -> list[StepInFlight]:
    return [
        StepInFlight(
            run=row.id,
            step=flight["name"],
            worker=row.worker,
            age=round(max(0, now - flight["since"]), 3),
            overdue=now > flight.get("deadline", now),
            once=flight.get("once", False),
        )
        for flight in json.loads(row.flights or "[]")
    ]
