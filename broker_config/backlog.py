"""How many plain Celery tasks wait in the broker. Unlike runs, they are kept nowhere else."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from layby.broker_config.hints import IMPATIENT
from layby.checkpoints.records import Model
from layby.errors import Unavailable

if TYPE_CHECKING:
    from celery import Celery

_NAMING_OPTIONS = ("global_keyprefix", "sep", "priority_steps")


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
    """Not those that a worker has fetched."""
    ours = {name: value for name, value in celery.conf.broker_transport_options.items() if name not in _NAMING_OPTIONS}
    options = {**ours, **queue.options, **IMPATIENT}
    try:
        with celery.connection_for_write(connect_timeout=2) as connection:
            connection.transport_options = options
            channel = connection.default_channel
            # On Redis, a passive declaration overlooks the key prefix.
            if count := getattr(channel, "_size", None):
                return int(count(queue.name))
            return int(channel.queue_declare(queue.name, passive=True).message_count)
    except Exception as error:
        if str(getattr(error, "reply_code", "")) == "404":
            return 0
        # The type only: the message may hold the URL.
        cause = type(error.__cause__ or error).__name__
        raise Unavailable(f'The broker did not say how many tasks wait in "{queue.name}" ({cause}).') from None
