"""The app of `shop`, on a worker that is never told of holds, so that only the gate can stop its tasks."""

from unittest import mock

from layby.workers.celery_plugin.service import Service
from tests.support.agents.shop import celery  # noqa: F401

mock.patch.object(Service, "note_holds", lambda self, number, held: None).start()
