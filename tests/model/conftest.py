import logging
from types import SimpleNamespace

import pytest

from layby.checkpoints import store
from tests.model.servers import SteeredCoordinator


@pytest.fixture
def coordinator(tmp_path, caplog, monkeypatch):
    # Requests go one after another, so that a point's number always means the same point.
    monkeypatch.setattr(store, "ThreadPoolExecutor", lambda *_: SimpleNamespace(map=map, shutdown=lambda **_: None))
    caplog.set_level(logging.CRITICAL, "layby")
    steered = SteeredCoordinator(tmp_path / "coordinator.db")
    yield steered
    steered.close()
