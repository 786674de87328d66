"""Faults of hosts and their workers. Each takes the world, its own random generator, and its subject's name."""

import secrets
import signal
import time
from contextlib import contextmanager, nullcontext

from tests.system.chaos.record import note


@contextmanager
def disrupted(**victim):
    """Record when a worker is killed, frozen or cut off. The judge allows a repeated step only for such a period."""
    note("disrupted", disruption=(disruption := secrets.token_hex(4)), **victim)
    try:
        yield
    finally:
        note("restored", disruption=disruption)


def _perhaps_during_a_step(world, rng, worker):
    """Half of the faults come during a step. The others come at any moment, such as during a claim or a write."""
    return world.stopping_steps_at(f"group-{worker.pid}") if rng.random() < 0.5 else nullcontext()


def _sleep_around_the_timeout(world, rng):
    """Sleep for less than the worker timeout, about as long, or well past it."""
    time.sleep(rng.uniform(0.3, 1.8) * world.options.worker_timeout)


def kill(world, rng, name):
    worker = world.hosts[name].ready_worker()
    with _perhaps_during_a_step(world, rng, worker), disrupted(worker=worker.pid, fatal=True):
        worker.kill()


def crash(world, rng, name):
    """Kill only the main process. Its companion releases the runs, unless `Host` kills the companion first."""
    worker = world.hosts[name].ready_worker()
    with _perhaps_during_a_step(world, rng, worker), disrupted(worker=worker.pid, fatal=True):
        worker.process.kill()
        worker.process.wait()


def freeze(world, rng, name):
    worker = world.hosts[name].ready_worker()
    with disrupted(worker=worker.pid):
        worker.signal_group(signal.SIGSTOP)
        _sleep_around_the_timeout(world, rng)
        worker.signal_group(signal.SIGCONT)


def zombie(world, rng, name):
    """Freeze a worker during a step, and thaw it once another worker has begun the same step."""
    worker, tail = world.hosts[name].ready_worker(), world.tail
    longest = world.patience if world.options.at_once == 1 else 2 * world.options.worker_timeout
    with disrupted(worker=worker.pid):
        with world.stopping_steps_at(f"group-{worker.pid}") as step:
            worker.signal_group(signal.SIGSTOP)
        world.eventually(lambda: tail.events("begin", name=step)[1:], longest)
        worker.signal_group(signal.SIGCONT)


def cut(world, rng, name, how="cut"):
    host = world.hosts[name]
    with disrupted(host=name):
        with _perhaps_during_a_step(world, rng, host.ready_worker()):
            getattr(host.redis_link, how)()
            host.store_fault = rng.choice((None, "down"))
        _sleep_around_the_timeout(world, rng)
        host.store_fault = None
        host.redis_link.mend()


def stall(world, rng, name):
    cut(world, rng, name, "stall")


def sigterm(world, rng, name):
    world.hosts[name].stop(replace=True)


def wrong_clock(world, rng, name):
    world.hosts[name].clock_offset = rng.choice((-1, 1)) * rng.randrange(120, 600)
    sigterm(world, rng, name)


def unknown_agent(world, rng, name, _):
    """The run is accepted before any worker knows its agent, and a deploy brings one that does."""
    world.load.start(world.agents.release(world.release + 1))
    time.sleep(rng.uniform(0.3, 1))
    world.release += 1
    sigterm(world, rng, name)


def poison(world, rng, _):
    run_id, _ = prepared = world.load.prepare(world.agents.deadly)
    world.ledger.hold(f"poison-{run_id}")
    world.load.start(world.agents.deadly, prepared)


def long_step(world, rng, _):
    world.load.start(world.agents.slow)


def busy_step(world, rng, _):
    """Start a step that holds the interpreter's lock for twice the worker timeout. It must not be repeated."""
    world.load.start(world.agents.busy)
