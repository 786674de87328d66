"""The chains, on a worker that misses every broadcast and never looks at the holds. Only the gate can stop it."""

from unittest import mock

from layby.workers.celery_plugin.service import Service
from tests.support.agents.chains import app  # noqa: F401

mock.patch.object(Service, "note_holds", lambda self, number, held: None).start()
