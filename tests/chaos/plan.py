"""Which faults come, in what order and on what. The seed decides that; the machine decides the exact moments."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.chaos import operator_faults as operator
from tests.chaos import server_faults as server
from tests.chaos import worker_faults as worker
from tests.chaos.load import STEADY
from tests.chaos.record import note
from tests.chaos.world import HOSTS, in_background

_HOST, _LANE, _REDIS, _STORE = list(HOSTS), list(STEADY), ["redis"], ["store"]
_GAP = 0.7

# Each fault's share of the deck, then its subjects: one from each list, which no other fault touches meanwhile.
_ANYWHERE = {
    worker.kill: (4, _HOST),
    worker.freeze: (2, _HOST),
    worker.zombie: (2, _HOST),
    worker.sigterm: (2, _HOST),
    worker.wrong_clock: (1, _HOST),
    worker.unknown_agent: (1, _HOST, ["release"]),
    worker.poison: (1, ["poison"]),
    worker.long_step: (1, ["side"]),
    operator.pause: (6, _LANE),
    operator.drain: (4, _LANE),
    operator.dying_start: (1, ["client"]),
    operator.dying_pause: (1, _LANE),
    operator.dying_resume: (1, _LANE),
    operator.damaged_record: (1, ["repair"]),
}
EMBEDDED = {**_ANYWHERE, server.disk_full: (2, ["disk"])}
NETWORKED = {
    **_ANYWHERE,
    worker.cut: (2, _HOST),
    worker.stall: (2, _HOST),
    server.redis_restart: (1, _REDIS),
    server.redis_older_data: (2, _REDIS),
    server.redis_empty: (2, _REDIS),
    server.redis_flushed: (2, _REDIS),
    server.redis_frozen: (1, _REDIS),
    server.redis_away: (1, _REDIS, _LANE),
    server.store_down: (1, _STORE),
    server.store_slow: (2, _STORE),
    server.store_throttles: (2, _STORE),
    server.store_loses_replies: (2, _STORE),
}


@dataclass(frozen=True)
class Fault:
    happen: Callable
    subjects: tuple[str, ...]
    seed: float


def draw(kinds, count, seed):
    """Deal from shuffled decks, so that no kind is left out by chance: each comes once before any comes twice."""
    dice, dealt = random.Random(seed), []
    while len(dealt) < count:
        extra = [kind for kind, (share, *_) in kinds.items() for _ in range(share - 1)]
        dealt += dice.sample(list(kinds), len(kinds)) + dice.sample(extra, len(extra))
    return [Fault(kind, tuple(map(dice.choice, kinds[kind][1:])), dice.random()) for kind in dealt[:count]]


def inflict(world, faults):
    """Start each fault as soon as its subjects are free, so that faults of different kinds overlap."""
    waiting, active = list(faults), {}
    while waiting or active:
        active = {thread: fault for thread, fault in active.items() if thread.is_alive()}
        busy = {subject for fault in active.values() for subject in fault.subjects}
        free = [fault for fault in waiting if busy.isdisjoint(fault.subjects)]
        if free and len(active) < world.options.at_once:
            waiting.remove(fault := free[0])
            active[in_background(lambda fault=fault: _happen(world, fault))] = fault
            time.sleep(_GAP)
        time.sleep(0.02)


def _happen(world, fault):
    about = {"kind": fault.happen.__name__, "subjects": fault.subjects}
    note("fault", **about)
    fault.happen(world, random.Random(fault.seed), *fault.subjects)
    note("fault_over", **about)
