"""The agents of `chains`, on a broken worker whose gate admits every step. It shows that the tests can fail."""

from unittest import mock

from layby.workers.engine.gate import Gate
from tests.support.agents.chains import app  # noqa: F401

mock.patch.object(Gate, "admit", lambda self, *_: None).start()
