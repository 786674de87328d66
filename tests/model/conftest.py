import logging

import pytest

from tests.model.servers import SteeredCoordinator


@pytest.fixture
def coordinator(tmp_path, caplog):
    caplog.set_level(logging.CRITICAL, "layby")
    steered = SteeredCoordinator(tmp_path / "coordinator.db")
    yield steered
    steered.close()
