"""How many plain Celery tasks wait in the broker. Unlike runs, they are kept nowhere else."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from layby.broker_config.broker.wakeups import IMPATIENT, WAKE_TASK
from layby.checkpoints.format.records import Model
from layby.errors import Unavailable

if TYPE_CHECKING:
    from celery import Celery

_NAMING_OPTIONS = ("global_keyprefix", "sep", "priority_steps")
# One scan covers about 1,000 keys. The dashboard asks every few seconds, so it must not scan all of a large Redis.
_QUICK_SCANS = 20


class QueueAddress(Model):
    """Where a joined app keeps a queue, for commands that do not import the app."""

    name: str
    options: dict[str, Any] = {}

    @classmethod
    def of(cls, celery: Celery, queue: str) -> QueueAddress:
        given = celery.conf.broker_transport_options
        options = {name: given[name] for name in _NAMING_OPTIONS if given.get(name)}
        return cls(name=queue, options={k: v if isinstance(v, str) else list(v) for k, v in options.items()})


def waiting(celery: Celery, queue: QueueAddress) -> int:
    """How many tasks wait in a queue, not counting those that a worker has fetched."""
    with _channel(celery, queue.options, f'how many tasks wait in "{queue.name}"') as channel:
        # Prefer the transport's own count: on Redis, a passive declaration ignores the key prefix.
        if count := getattr(channel, "_size", None):
            return int(count(queue.name))
        try:
            return int(channel.queue_declare(queue.name, passive=True).message_count)
        except Exception as error:
            if str(getattr(error, "reply_code", "")) != "404":
                raise
            return 0


def queues_with_tasks(celery: Celery, options: dict[str, Any], *, thorough: bool) -> set[str]:
    """The queues whose oldest message is a plain task. The set is empty on AMQP, which cannot list its queues."""
    with _channel(celery, options, "which queues it has") as channel:
        if hasattr(channel, "oldest_messages"):
            found = channel.oldest_messages()
        else:
            found = _oldest_on_redis(channel, thorough) if hasattr(channel, "conn_or_acquire") else ()
        return {queue for queue, message in found if _is_plain_task(message)}


def _oldest_on_redis(channel: Any, thorough: bool) -> Iterator[tuple[str, bytes]]:
    with channel.conn_or_acquire() as client:
        cursor = 0
        for _ in itertools.count() if thorough else range(_QUICK_SCANS):
            cursor, keys = client.scan(cursor, count=1000, _type="list")
            for key in keys:
                if (name := key.decode(errors="replace")).startswith(channel.global_keyprefix):
                    # Each priority has a list of its own.
                    yield name.removeprefix(channel.global_keyprefix).partition(channel.sep)[0], client.lindex(key, -1)
            if not cursor:
                return


def _is_plain_task(message: str | bytes) -> bool:
    try:
        return bool(json.loads(message)["headers"]["task"] != WAKE_TASK)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


@contextmanager
def _channel(celery: Celery, naming: dict[str, Any], question: str) -> Iterator[Any]:
    ours = {name: value for name, value in celery.conf.broker_transport_options.items() if name not in _NAMING_OPTIONS}
    try:
        with celery.connection_for_write(connect_timeout=2) as connection:
            connection.transport_options = {**ours, **naming, **IMPATIENT}
            yield connection.default_channel
    except Exception as error:
        # Only the error's type is shown, because its message may hold the URL and its password.
        raise Unavailable(f"The broker did not say {question} ({type(error.__cause__ or error).__name__}).") from None
