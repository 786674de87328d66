"""What befalls hosts and their workers. Each fault takes the world, its own dice, and the host's name."""

import secrets
import signal
import time
from contextlib import contextmanager, nullcontext

from tests.system.chaos.record import note


@contextmanager
def struck(**victim):
    """Only what happens between these two notes can excuse a repeated step."""
    note("struck", strike=(strike := secrets.token_hex(4)), **victim)
    try:
        yield
    finally:
        note("spared", strike=strike)


def _some_moment(world, dice, worker):
    """Half of the faults land inside a step. The rest land anywhere: in a claim, a write, or an idle moment."""
    return world.snare(f"group-{worker.pid}") if dice.random() < 0.5 else nullcontext()


def _some_silence(world, dice):
    """Shorter than the worker timeout, close to it, or well past it."""
    time.sleep(dice.uniform(0.3, 1.8) * world.options.worker_timeout)


def kill(world, dice, name):
    worker = world.hosts[name].ready_worker()
    with _some_moment(world, dice, worker), struck(worker=worker.pid, fatal=True):
        worker.kill()


def crash(world, dice, name):
    """Only the main process dies. Its companion hands the runs on, unless the host ends that too half-way."""
    worker = world.hosts[name].ready_worker()
    with _some_moment(world, dice, worker), struck(worker=worker.pid, fatal=True):
        worker.process.kill()
        worker.process.wait()


def freeze(world, dice, name):
    worker = world.hosts[name].ready_worker()
    with struck(worker=worker.pid):
        worker.signal_group(signal.SIGSTOP)
        _some_silence(world, dice)
        worker.signal_group(signal.SIGCONT)


def zombie(world, dice, name):
    """Frozen inside a step, and thawed once another worker has begun that same step."""
    worker, tail = world.hosts[name].ready_worker(), world.tail
    longest = world.patience if world.options.at_once == 1 else 2 * world.options.worker_timeout
    with struck(worker=worker.pid):
        with world.snare(f"group-{worker.pid}") as step:
            worker.signal_group(signal.SIGSTOP)
        world.eventually(lambda: tail.events("begin", name=step)[1:], longest)
        worker.signal_group(signal.SIGCONT)


def cut(world, dice, name, how="cut"):
    host = world.hosts[name]
    with struck(host=name):
        with _some_moment(world, dice, host.ready_worker()):
            getattr(host.redis_link, how)()
            host.store_fault = dice.choice((None, "down"))
        _some_silence(world, dice)
        host.store_fault = None
        host.redis_link.mend()


def stall(world, dice, name):
    cut(world, dice, name, "stall")


def sigterm(world, dice, name):
    world.hosts[name].stop(replace=True)


def wrong_clock(world, dice, name):
    world.hosts[name].clock_offset = dice.choice((-1, 1)) * dice.randrange(120, 600)
    sigterm(world, dice, name)


def unknown_agent(world, dice, name, _):
    """The run is accepted before any worker knows its agent, and a deploy brings one that does."""
    world.load.start(world.agents.release(world.release + 1))
    time.sleep(dice.uniform(0.3, 1))
    world.release += 1
    sigterm(world, dice, name)


def poison(world, dice, _):
    run_id, _ = draft = world.load.draft(world.agents.deadly)
    world.ledger.hold(f"poison-{run_id}")
    world.load.start(world.agents.deadly, draft)


def long_step(world, dice, _):
    world.load.start(world.agents.slow)


def busy_step(world, dice, _):
    """It holds the interpreter's lock for twice the worker timeout, which excuses no repeat."""
    world.load.start(world.agents.busy)
