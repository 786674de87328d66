"""The chains, on a worker that misses every broadcast and never looks at the holds. Only the gate can stop it."""

from layby.workers.celery_plugin.service import Service
from tests.support.agents.chains import app  # noqa: F401

Service.note_holds = lambda self, number, held: None
