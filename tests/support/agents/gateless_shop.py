"""The shop, on a worker that only leaves a paused lane's queue, as `cancel_consumer` would make it."""

from unittest import mock

from layby.workers.celery_plugin.consumer import LaneConsumer
from tests.support.agents.shop import celery  # noqa: F401

mock.patch.object(LaneConsumer, "_on_task_due", lambda self, request: self._ungated(request)).start()
