import pytest


@pytest.fixture(autouse=True)
def short_worker_timeout(isolated, monkeypatch):
    monkeypatch.setenv("LAYBY_WORKER_TIMEOUT", "4")
