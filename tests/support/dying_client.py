"""Runs client calls in forked children, each of which dies just before or just after its nth write."""

import itertools
import multiprocessing
import os
from unittest import mock

from layby.broker_config.broker.wakeups import Wakeups
from layby.broker_config.coordinator.redis.coordinator import RedisCoordinator
from layby.broker_config.coordinator.sqlite.coordinator import SqliteCoordinator
from layby.checkpoints.stores.directory import DirectoryStore
from layby.checkpoints.stores.s3 import S3Store

_DIED = 137
_WRITES = [
    *((store, "create") for store in (DirectoryStore, S3Store)),
    *itertools.product((RedisCoordinator, SqliteCoordinator), ("publish", "swap", "remind")),
    (Wakeups, "_send"),
]


def dies_at(point, call):
    """Run `call` in a child that exits at that point. Point 1 is before the first write, 2 after it, and so on.

    Returns False if the call made too few writes to reach the point.
    """
    child = multiprocessing.get_context("fork").Process(target=_call_until, args=(point, call))
    child.start()
    child.join()
    assert child.exitcode in (0, _DIED)
    return child.exitcode == _DIED


def _call_until(point, call):
    passed = itertools.count(1)

    def with_exit_points(write):
        def wrapped(*args, **kwargs):
            if next(passed) == point:
                os._exit(_DIED)
            result = write(*args, **kwargs)
            if next(passed) == point:
                os._exit(_DIED)
            return result

        return wrapped

    for owner, name in _WRITES:
        mock.patch.object(owner, name, with_exit_points(getattr(owner, name))).start()
    call()
