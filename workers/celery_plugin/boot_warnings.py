"""The warnings that a worker logs at boot about Celery settings that break a guarantee. No setting is changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from layby.broker_config.broker.wakeups import WAKE_TASK
from layby.checkpoints.names import quoted
from layby.workers.process.lane_queues import lane_of

_USUAL_STRATEGY = "celery.worker.strategy:default"


def plain_tasks_of(celery: Any) -> list[Any]:
    return [task for name, task in sorted(celery.tasks.items()) if name != WAKE_TASK and not name.startswith("celery.")]


def warnings(worker: Any, pool_kind: str, serves_agents: bool) -> Iterator[str]:
    yield from _for_tasks(worker.app)
    if serves_agents:
        yield from _for_agents(worker, pool_kind)


def _for_tasks(celery: Any) -> Iterator[str]:
    tasks, queues = plain_tasks_of(celery), celery.amqp.queues.consume_from.values()
    if names := _listed(queue.alias or queue.name for queue in queues if not lane_of(queue)):
        yield f"No pause holds the tasks on {names}: a broadcast queue, or one with such a name, cannot be a lane."
    if names := _listed(task.name for task in tasks if task.Strategy != _USUAL_STRATEGY):
        yield f"With a Strategy of their own, these tasks may start on a paused lane: {names}."
    if names := _listed(task.name for task in tasks if task.expires):
        yield f"These tasks set expires, so Celery drops them if a pause lasts longer: {names}."
    if names := _listed(queue.name for queue in queues if _drops_messages(queue)):
        yield f"These queues expire, delete or cap their messages, so a pause may lose tasks: {names}."
    if celery.conf.task_always_eager:
        yield "With task_always_eager, a task runs in its caller, and no pause holds it."


def _for_agents(worker: Any, pool_kind: str) -> Iterator[str]:
    if pool_kind == "prefork" and (limit := min(filter(None, [worker.time_limit, worker.soft_time_limit]), default=0)):
        yield (
            f"Celery's time limit of {limit:g}s also ends an agent that keeps its slot for that long, in the middle of "
            "a step. Set the limit on the tasks instead of the app, or serve the agents' lanes from other workers."
        )
    if worker.autoscale:
        yield f"--autoscale does not grow the pool for agents, so they can count on {worker.min_concurrency} slots."


def _drops_messages(queue: Any) -> bool:
    limits = ("x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes")
    options = (queue.auto_delete, queue.message_ttl, queue.expires, queue.max_length, queue.max_length_bytes)
    return bool(lane_of(queue)) and (any(options) or any(name in (queue.queue_arguments or ()) for name in limits))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))
