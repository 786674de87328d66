"""The app of `shop`, on a broken worker with no gate. On a pause it only stops consuming the lane's queue."""

from unittest import mock

from layby.workers.celery_plugin.consumer import LaneConsumer
from tests.support.agents.shop import celery  # noqa: F401

mock.patch.object(LaneConsumer, "_on_task_due", lambda self, request: self._ungated(request)).start()
