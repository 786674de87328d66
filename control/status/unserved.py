"""Finds the queues of a joined app in which messages wait while no worker serves them."""

from __future__ import annotations

import json
from collections.abc import Collection

from layby.broker_config.broker import backlog
from layby.broker_config.broker.backlog import QueueAddress
from layby.checkpoints.names import check_name
from layby.control.deployment import Deployment
from layby.control.log.catalog import Catalog
from layby.errors import BadInput

_NOTED = "queues"
_MOST_NOTED = 50
_NOTED_FOR = 30 * 86400


def unserved_queues(
    deployment: Deployment, catalog: Catalog, served: Collection[str], lanes: Collection[str], *, thorough: bool
) -> dict[str, int]:
    """Count the messages in each unserved queue. Without `lanes`, queues that are not lanes are included."""
    queues = {lane: queue for lane, queue in catalog.plain_lanes.items() if not lanes or lane in lanes}
    if queues and not lanes:
        # The workers of one app all name their queues in the same way.
        options = next(iter(queues.values())).options
        names = {*_noted(deployment), *backlog.queues_with_tasks(deployment.celery(), options, thorough=thorough)}
        names -= {queue.name for queue in queues.values()}
        queues |= {name: QueueAddress(name=name, options=options) for name in names if _could_be_a_lane(name)}
    return {
        name: count
        for name in sorted(queues)
        if name not in served and (count := backlog.waiting(deployment.celery(), queues[name]))
    }


def note_queue(deployment: Deployment, name: str) -> None:
    """Record that a sender uses this queue, since AMQP cannot list queues. Senders repeat it in case it is lost."""
    others = [each for each in _noted(deployment) if each != name]
    deployment.coordinator.keep({_NOTED: json.dumps([*others, name][-_MOST_NOTED:])}, _NOTED_FOR)


def described(queue: str, count: int) -> str:
    messages = "1 message is" if count == 1 else f"{count} messages are"
    return f'{messages} waiting in the queue "{queue}", which no worker serves.'


def _noted(deployment: Deployment) -> list[str]:
    return list(json.loads(deployment.coordinator.recall([_NOTED])[0] or "[]"))


def _could_be_a_lane(name: str) -> bool:
    """Workers report only their lanes, so for a queue with any other kind of name we cannot tell if it is served."""
    try:
        return bool(check_name("lane name", name))
    except BadInput:
        return False
