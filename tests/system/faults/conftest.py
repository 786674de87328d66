import pytest

from tests.support.proxy import Proxy
from tests.support.s3_proxy import S3Proxy


@pytest.fixture(autouse=True)
def short_worker_timeout(isolated, monkeypatch):
    monkeypatch.setenv("LAYBY_WORKER_TIMEOUT", "4")


@pytest.fixture
def redis_link(networked):
    """Give a process `redis_link.env`, and its way to Redis can be cut."""
    with Proxy(networked.redis.port) as proxy:
        proxy.env = {"LAYBY_BROKER_URL": f"redis://127.0.0.1:{proxy.port}/0"}
        yield proxy


@pytest.fixture
def store_link(networked):
    """Give a process `store_link.env`, and its requests to the store can be made to fail."""
    with S3Proxy(networked.s3.port) as proxy:
        proxy.env = {"AWS_ENDPOINT_URL": proxy.endpoint}
        yield proxy
