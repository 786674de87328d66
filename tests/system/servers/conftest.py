"""Each module here names a broker, and imports the most telling of the other suites' tests to run them on it."""

import pytest

from tests.workers.plain_tasks.conftest import open_shop  # noqa: F401


@pytest.fixture
def fleet(networked):
    return networked


@pytest.fixture
def pool():
    return "prefork"
