"""Which of Celery's queues are lanes, and which of them a worker consumes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from kombu.common import Broadcast

from layby.checkpoints.names import check_name, unknown
from layby.errors import BadInput


def lane_of(queue: Any) -> str:
    """Empty for a queue that belongs to one worker, or whose name no lane can have."""
    try:
        return "" if isinstance(queue, Broadcast) else check_name("lane name", queue.alias or queue.name)
    except BadInput:
        return ""


def select_own(queues: Any, agent_lanes: Collection[str], excluded: Collection[str]) -> list[str]:
    """In Layby's own app: the lanes that `-Q` names, or all that `-X` does not."""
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
    """In a joined app: the queues that Celery would consume anyway and, without `-Q`, the agents' lanes."""
    if queues._consume_from is None:
        for lane in sorted({*agent_lanes} - {*excluded}):
            queues.select_add(queues[lane] if lane in queues or lane in queues.aliases else queues.new_missing(lane))
    return sorted({lane_of(queue) for queue in queues.consume_from.values()} - {""})
