"""Generated programs under generated faults. MODEL_EXAMPLES sets how many, and MODEL_SEED which."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from layby.workers.engine.gate import Gate
from tests.system.model.process import Fault
from tests.system.model.programs import KINDS
from tests.system.model.world import World

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", "80"))
SEED = int(os.environ.get("MODEL_SEED", "1"))


def faults(points):
    return st.builds(Fault, st.sampled_from(["crash", "freeze", "freeze"]), st.sampled_from(range(points)))


def doing(operation, *arguments, points=8):
    return st.tuples(st.just(operation), st.tuples(*arguments), st.none() | faults(points))


a_run = st.sampled_from(["run0", "run0", "run1"])
programs = st.lists(st.lists(st.sampled_from(KINDS), min_size=1, max_size=5), min_size=2, max_size=2)
MOVES = {
    "start": (1, doing("start", a_run)),
    "work": (3, st.just(("work", (), None))),
    "work with a fault": (5, st.tuples(st.just("work"), st.just(()), faults(28))),
    "takeover": (4, st.tuples(st.just("take_over"), st.just(()), st.none() | faults(20))),
    "pause": (1, doing("pause", points=4)),
    "resume": (2, doing("resume", points=4)),
    "cancel": (1, doing("cancel", a_run, points=14)),
    "signal": (2, doing("signal", a_run)),
    "free": (2, doing("free", a_run, st.booleans())),
    "recover": (3, doing("recover", st.sampled_from([True, True, False]), points=6)),
    "upkeep": (2, doing("upkeep")),
    "wake": (3, st.tuples(st.just("wake"), st.tuples(st.integers(0, 3)), st.none())),
    "wipe": (2, st.just(("wipe", (), None))),
    "revoke": (1, st.just(("revoke_leases", (), None))),
}
weighted = [name for name, (weight, _) in MOVES.items() for _ in range(weight)]
histories = st.lists(st.sampled_from(weighted).flatmap(lambda name: MOVES[name][1]), min_size=12, max_size=40)


def search(coordinator, examples, seed_value, phases=(Phase.generate, Phase.shrink), programs=programs):
    @seed(seed_value)
    @settings(
        max_examples=examples,
        database=None,
        deadline=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs, histories)
    def play(programs, history):
        with World(coordinator, programs) as world:
            world.do("start", "run0")
            for operation, arguments, fault in history:
                if operation in ("wake", "wipe", "revoke_leases"):
                    getattr(world, operation)(*arguments)
                elif operation == "take_over":
                    world.do("recover", True)
                    world.do("work", fault=fault)
                else:
                    world.do(operation, *arguments, fault=fault)
            world.settle()

    play()


@pytest.mark.timeout(max(180, EXAMPLES))
def test_no_history_of_crashes_zombies_and_wipes_breaks_a_guarantee(coordinator):
    search(coordinator, EXAMPLES, SEED)


def test_the_search_finds_a_gate_that_is_off(coordinator, monkeypatch):
    monkeypatch.setattr(Gate, "admit", lambda *_: None)
    # No parallel steps, whose threads could take another order when the failure is played again.
    with pytest.raises(AssertionError, match="admitted"):
        search(coordinator, 500, 1, [Phase.generate], st.just([["step"] * 4] * 2))
