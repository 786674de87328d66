"""The agents of `chains`, on a worker that is never told of holds, so that only the gate can stop its steps."""

from unittest import mock

from layby.workers.celery_plugin.service import Service
from tests.support.agents.chains import app  # noqa: F401

mock.patch.object(Service, "note_holds", lambda self, number, held: None).start()
