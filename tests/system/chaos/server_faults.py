"""What befalls Redis, the store and the disk. None of these excuses a repeated step."""

import signal
import time

from layby import PauseUnconfirmed
from tests.system.chaos.operator_faults import resume
from tests.system.chaos.record import note


def redis_restart(world, dice, _):
    world.redis.client().save()
    redis_older_data(world, dice, _, age=0)


def redis_older_data(world, dice, _, age=1):
    """It comes back as of its last save, which is an earlier fault's or this one's."""
    if age and dice.random() < 0.5:
        world.redis.client().save()
        time.sleep(age)
    _kill_redis(world)
    world.redis.start()


def redis_empty(world, dice, _):
    _kill_redis(world)
    (world.redis.folder / "dump.rdb").unlink(missing_ok=True)
    world.redis.start()


def redis_flushed(world, dice, _):
    world.redis.client().flushall()
    note("forgot")


def redis_frozen(world, dice, _):
    world.redis.process.send_signal(signal.SIGSTOP)
    time.sleep(dice.uniform(0.3, 1.5) * world.options.worker_timeout)
    world.redis.process.send_signal(signal.SIGCONT)


def redis_away(world, dice, _, lane):
    """A pause is given meanwhile. No gate opens while Redis is away, so it must bind from that moment."""
    world.redis.client().save()
    _kill_redis(world)
    try:
        world.agents.app.lane(lane).pause()
        note("trouble", what="A pause was confirmed while Redis was away.")
    except PauseUnconfirmed:
        note("paused", lane=lane)
    finally:
        time.sleep(dice.uniform(0.3, 1.5) * world.options.worker_timeout)
        world.redis.start()
    time.sleep(dice.uniform(1, 2))
    resume(world, lane)


def _kill_redis(world):
    world.redis.kill()
    note("forgot")


def _store_fails(world, seconds, fault):
    world.store_fault = fault
    time.sleep(seconds)
    world.store_fault = lambda method: None


def store_down(world, dice, _):
    _store_fails(world, dice.uniform(0.2, 1.3) * world.options.worker_timeout, lambda method: "down")


def store_slow(world, dice, _):
    """A few requests outlast the client's patience, and so land after it has sent them again."""
    _store_fails(world, dice.uniform(1, 3), lambda method: 5 if dice.random() < 0.1 else dice.uniform(0, 0.5))


def store_hangs(world, dice, name):
    """For one host only, whose connections to Redis drop for a moment. Its heartbeats must not wait for the store."""
    host = world.hosts[name]
    with world.snare(f"group-{host.ready_worker().pid}"):
        host.store_fault = 5
    host.redis_link.cut()
    time.sleep(0.6)
    host.redis_link.mend()
    time.sleep(2 * world.options.worker_timeout)
    host.store_fault = None


def store_throttles(world, dice, _):
    _store_fails(world, dice.uniform(1, 3), lambda method: "throttle" if dice.random() < 0.5 else None)


def store_loses_replies(world, dice, _):
    def fault(method):
        return "lose_reply" if method == "PUT" and dice.random() < 0.5 else None

    _store_fails(world, dice.uniform(1, 3), fault)


def disk_full(world, dice, _):
    world.ledger.hold("disk")
    time.sleep(dice.uniform(0.2, 1.3) * world.options.worker_timeout)
    world.ledger.release("disk")
