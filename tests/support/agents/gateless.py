"""The chains, on a broken worker whose gate admits everything. It shows that the tests can fail."""

from layby.workers.engine.gate import Gate
from tests.support.agents.chains import app  # noqa: F401

Gate.admit = lambda self, *_: None
