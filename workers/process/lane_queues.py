"""Which of Celery's queues are lanes, and which of them a worker consumes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from kombu.common import Broadcast

from layby.checkpoints.names import check_name, unknown
from layby.errors import BadInput


def lane_of(queue: Any) -> str:
    """The queue's lane. Empty for a broadcast queue, and for one whose name is not a valid lane name."""
    try:
        return "" if isinstance(queue, Broadcast) else check_name("lane name", queue.alias or queue.name)
    except BadInput:
        return ""


def select_own(queues: Any, agent_lanes: Collection[str], excluded: Collection[str]) -> list[str]:
    """For Layby's own Celery app: consume and return the lanes that `-Q` names, or else all but those of `-X`."""
    if not agent_lanes:
        raise BadInput(
            "This app has no agent. Define one with @app.agent(lane=...) in the module that the worker loads."
        )
    if queues._consume_from is None:
        queues._consume_from = {queues[lane].name: queues[lane] for lane in sorted({*agent_lanes} - {*excluded})}
    chosen = sorted(queue.alias or queue.name for queue in queues.consume_from.values())
    for lane in chosen:
        if lane not in agent_lanes:
            raise unknown("lane", lane, agent_lanes)
    return chosen


def select_joined(queues: Any, agent_lanes: Collection[str], excluded: Collection[str]) -> list[str]:
    """For a joined app: add the agents' lanes to Celery's queues unless `-Q` is given. Returns all lanes consumed."""
    if queues._consume_from is None:
        for lane in sorted({*agent_lanes} - {*excluded}):
            queues.select_add(queues[lane] if lane in queues or lane in queues.aliases else queues.new_missing(lane))
    return sorted({lane_of(queue) for queue in queues.consume_from.values()} - {""})
