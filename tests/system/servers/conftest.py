"""Each module here chooses another broker or store, and runs on it some tests that it imports from other folders."""

import pytest

from tests.workers.plain_tasks.conftest import open_shop  # noqa: F401


@pytest.fixture
def fleet(networked):
    return networked


@pytest.fixture
def pool():
    return "prefork"
