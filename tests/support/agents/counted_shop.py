"""The shop, on a worker that writes each call to the coordinator into the ledger."""

from layby.broker_config.coordinator.redis.coordinator import RedisCoordinator
from tests.support.agents.shop import celery  # noqa: F401
from tests.support.ledger import Ledger

run = RedisCoordinator._run


def counted(self, script, *arguments):
    Ledger().write("call", script=script)
    return run(self, script, *arguments)


RedisCoordinator._run = counted
