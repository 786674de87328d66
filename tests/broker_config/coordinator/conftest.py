import functools
import secrets

import pytest

from layby.broker_config.coordinator.redis.coordinator import RedisCoordinator
from layby.broker_config.coordinator.sqlite.coordinator import SqliteCoordinator
from tests.support.servers import RedisServer


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    """One Redis for the tests that leave it running. Each test uses a namespace of its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def connect(request, tmp_path):
    """Makes another client of one coordinator. It can be passed to another process."""
    if request.param == "sqlite":
        return functools.partial(SqliteCoordinator, tmp_path / "coordinator.db")
    return functools.partial(RedisCoordinator, request.getfixturevalue("shared_redis").url, secrets.token_hex(6))
