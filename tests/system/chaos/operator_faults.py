"""What people do: pause, drain and resume, die half-way through a call, and damage the store."""

import json
import sys
import time

from tests.system.chaos.record import note

_DAMAGE = [
    lambda data: data.replace(b'"at":', b'"at": '),
    lambda data: None,
    lambda data: data.replace(b'"format":2', b'"format":99'),
]


def hold(world, lane):
    world.insist(world.agents.app.lane(lane).pause)
    note("paused", lane=lane)


def resume(world, lane):
    note("resuming", lane=lane)
    world.insist(world.agents.app.lane(lane).resume)


def pause(world, dice, lane):
    hold(world, lane)
    time.sleep(dice.uniform(0, 2))
    resume(world, lane)


def drain(world, dice, lane):
    with world.snare(f"lane-{lane}"):
        hold(world, lane)
    try:
        world.insist(lambda: world.agents.app.lane(lane).pause(timeout=world.patience))
        note("drained", lane=lane)
        time.sleep(dice.uniform(0.5, 2))
    finally:
        resume(world, lane)


def _die_in(world, point, *call):
    # An outage may stop the client before its point does, which is one more way to die.
    done = world.fleet.run(sys.executable, "-m", "tests.system.chaos.client", point, *call, exit_code=None)
    assert done.returncode == 0 or "Unavailable" in done.stderr or "PauseUnconfirmed" in done.stderr, done.stderr


def dying_start(world, dice, _):
    run_id, given = draft = world.load.draft(world.agents.chain)
    _die_in(world, dice.randint(1, 8), "start", run_id, json.dumps(given))
    time.sleep(dice.uniform(0, 1))
    world.load.start(world.agents.chain, draft)


def dying_pause(world, dice, lane):
    _die_in(world, dice.randint(1, 4), "pause", lane)
    pause(world, dice, lane)


def dying_resume(world, dice, lane):
    hold(world, lane)
    note("resuming", lane=lane)
    _die_in(world, dice.randint(1, 4), "resume", lane)
    resume(world, lane)


def damaged_record(world, dice, lane):
    """A parked run's second page is spoiled. The run must name it, and the load retries it after the repair."""
    load, store = world.load, world.deployment.store
    run_id, _ = draft = load.draft(world.agents.fragile)
    world.ledger.hold(f"lane-{lane}")
    run = load.start(world.agents.fragile, draft)
    world.eventually(lambda: world.tail.events("caught", name=f"{run_id}/link0"), world.patience)
    hold(world, lane)
    world.ledger.release(f"lane-{lane}")
    world.insist(lambda: world.agents.app.lane(lane).pause(timeout=world.patience))
    note("drained", lane=lane)

    key = sorted(store.keys(f"journals/{run_id}/"))[1]
    original = store.read(key)
    load.under_repair.add(run_id)
    _replace(store, key, dice.choice(_DAMAGE)(original))
    try:
        resume(world, lane)
        # The run may also stand at the crash limit, in which case nothing reads its journal before a retry.
        world.eventually(lambda: world.insist(run.status).state in ("blocked", "completed"), world.patience)
        status = world.insist(run.status)
        if status.state == "completed" or (status.state == "blocked" and not _explains(status.reason, key)):
            note("trouble", what=f"{key} was damaged, and its run does not say so: {status}")
    finally:
        _replace(store, key, original)
        load.repaired[run_id] = key
        load.under_repair.remove(run_id)


def _explains(reason, key):
    return key in reason or "died 3 times" in reason


def _replace(store, key, data):
    store.delete([key])
    assert data is None or store.create(key, data), f"{key} was overwritten."
