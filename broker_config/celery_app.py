"""The Celery app that Layby makes when the user brings none."""

from __future__ import annotations

from typing import Any

from celery import Celery
from kombu.transport import TRANSPORT_ALIASES

from layby.broker_config.settings import Settings


def make_celery(settings: Settings) -> Celery:
    celery = Celery("layby", set_as_current=False)
    celery.conf.update(
        task_ignore_result=True,
        worker_pool="threads",
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        **_broker(settings),
    )
    if settings.namespace:
        celery.conf.control_exchange = f"{settings.namespace}.celery"
    return celery


def _broker(settings: Settings) -> dict[str, Any]:
    url = settings.broker_url or "layby://embedded"
    options: dict[str, Any] = {}
    if not settings.broker_url:
        TRANSPORT_ALIASES["layby"] = "layby.broker_config.sqlite_transport:Transport"
        options["path"] = str(settings.home / "broker.db")
    elif url.startswith("redis"):
        options.update(socket_timeout=5, socket_connect_timeout=3, socket_keepalive=True)
        if settings.namespace:
            options["global_keyprefix"] = f"{settings.namespace}:"
    # Also as the read and write URLs, because CELERY_BROKER_URL in the environment beats `broker_url`.
    return {"broker_url": url, "broker_read_url": url, "broker_write_url": url, "broker_transport_options": options}
