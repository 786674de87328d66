"""The chains, on a broken worker whose gate admits everything. It shows that the tests can fail."""

from layby.workers.gate import Gate
from tests.agents.chains import app  # noqa: F401

Gate.admit = lambda self, *_: None
