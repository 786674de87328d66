"""The soak's agents, on a broken worker whose gate admits steps on a paused lane."""

from unittest import mock

from layby.workers.engine.gate import Gate
from tests.system.chaos.agents import app  # noqa: F401

mock.patch.object(Gate, "admit", lambda self, *_: None).start()
