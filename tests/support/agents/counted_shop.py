"""The app of `shop`, on a worker that writes each call to the coordinator into the ledger."""

from unittest import mock

from layby.broker_config.coordinator.redis.coordinator import RedisCoordinator
from tests.support.agents.shop import celery  # noqa: F401
from tests.support.ledger import Ledger

run = RedisCoordinator._run


def counted(self, script, *arguments):
    Ledger().write("call", script=script)
    return run(self, script, *arguments)


mock.patch.object(RedisCoordinator, "_run", counted).start()
