"""How many worker slots each lane could use now: the figure that an autoscaler follows, from zero too."""

from __future__ import annotations

from collections.abc import Sequence

from layby.broker_config.broker import backlog
from layby.broker_config.coordinator.data import ALL_LANES, RunCounts, Snapshot
from layby.checkpoints.names import check_name
from layby.control.deployment import Deployment
from layby.control.log.catalog import CATALOG
from layby.control.log.control_log import CONTROL_LOG, Control
from layby.control.rules import holds
from layby.control.state import in_flight, inbox, rebuild, rows
from layby.control.state.members import member_statuses

# Workers beat twice a second. Not the worker timeout, which may be long: upkeep done twice does no harm.
_LATELY = 3.0


def demand(deployment: Deployment, lanes: Sequence[str] = ()) -> dict[str, int]:
    """For these lanes, or for all. In an outage it raises `Unavailable`: a zero would stop workers that have work."""
    lanes = [check_name("lane name", lane) for lane in lanes]
    if not any(each.info and not each.info.trouble and each.silent < _LATELY for each in member_statuses(deployment)):
        _stand_in_for_upkeep(deployment)
    snapshot, run_counts = _counted(deployment)
    control = CONTROL_LOG.cached(snapshot).state
    catalog = CATALOG.cached(snapshot).state
    published = {*catalog.lanes, *run_counts.counts}
    everything = sorted({*published, *control.held_lanes()} - {ALL_LANES})
    slots = {lane: _slots(lane, control, run_counts, lane in published) for lane in lanes or everything}
    for lane in slots.keys() & catalog.plain_lanes.keys():
        # The queue first: a task that starts in between is then counted twice, and not missed.
        if not control.holds_on(lane):
            slots[lane] += backlog.waiting(deployment.celery(), catalog.plain_lanes[lane])
        plain = in_flight.on_lane(deployment, lane, snapshot.now)
        slots[lane] += len(plain.running) or plain.unheard
    return slots


def _slots(lane: str, control: Control, run_counts: RunCounts, published: bool) -> int:
    # A dead worker's runs count as running, so they bring up the worker that takes them over.
    running = run_counts.counts.get(lane, {}).get("running", 0)
    urgent = run_counts.urgent.get(lane, 0)
    if control.holds_on(lane):
        return running + urgent
    if not published:
        # `layby start` knows no agent of this lane until a worker has booted once.
        return 1
    ordinary = sum(run_counts.runnable.get(lane, {}).values()) - urgent
    if (limit := control.limits.get(lane)) and limit.concurrency:
        ordinary = min(ordinary, max(0, limit.concurrency - running))
    return running + urgent + ordinary


def _stand_in_for_upkeep(deployment: Deployment) -> None:
    """With no worker, nothing else would make a run runnable."""
    CONTROL_LOG.sync(deployment, rebuild.ready(deployment))
    snapshot = deployment.snapshot()
    holds.expire(deployment, snapshot)
    inbox.follow_up(deployment, snapshot.now)
    while rows.fire_timers(deployment):
        pass


def _counted(deployment: Deployment) -> tuple[Snapshot, RunCounts]:
    while True:
        before, run_counts = rebuild.ready(deployment), deployment.coordinator.run_counts()
        # A coordinator that was emptied meanwhile has counted nothing.
        if deployment.snapshot().generation == before.generation:
            return before, run_counts
