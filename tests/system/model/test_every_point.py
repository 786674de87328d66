"""Runs one program again and again, with a fault at each point that its workers pass in turn."""

import pytest

from layby.control.ownership import takeover
from layby.workers.engine.gate import Gate
from layby.workers.operations.leases import Leases
from tests.system.model.process import Fault
from tests.system.model.servers import MemoryStore
from tests.system.model.world import World

RICH = ["lease", "flaky", "once", "sleep", "caught", "map", "signal", "child", "fatal"]
SHORT = ["lease", "step", "step", "once", "step"]


class FaultyWorld(World):
    """Counts points across its workers. The worker that reaches the chosen one meets the fault, then `afterwards`."""

    def __init__(self, coordinator, program, fault, afterwards):
        super().__init__(coordinator, [program])
        self.faulted_at = None
        self._fault, self._afterwards = fault, afterwards

    def do(self, operation, *arguments, fault=None):
        if operation != "work" or self.faulted_at:
            return super().do(operation, *arguments, fault=fault)
        process = super().do("work", fault=self._fault)
        if process.faulted:
            self.faulted_at = process.points[self._fault.point]
            self._afterwards(self)
        else:
            self._fault = self._fault._replace(point=self._fault.point - len(process.points))
        return process


def sweep(coordinator, program, kind, afterwards):
    """Run the program once for each point. Returns the kinds of point at which a fault came."""
    faulted = []
    while True:
        with FaultyWorld(coordinator, program, Fault(kind, len(faulted)), afterwards) as world:
            world.do("start", "run0")
            try:
                world.settle()
            except AssertionError as error:
                error.add_note(f"After a {kind} at point {len(faulted)}, {world.faulted_at}.")
                raise
        if not world.faulted_at:
            return set(faulted)
        faulted.append(world.faulted_at)


def new_owner_goes_first(world):
    world.do("recover", True)
    world.revoke_leases()
    world.do("work")
    world.wake()


def zombie_goes_first(world):
    world.do("recover", True)
    world.wake()


def paused_and_wiped(world):
    world.do("pause")
    world.wipe()
    world.do("upkeep")
    world.wake()
    world.do("work")
    world.do("resume")


def test_a_crash_at_any_point_repeats_only_what_was_in_flight(coordinator, durability):
    faulted = sweep(coordinator, RICH, "crash", lambda world: None)
    # The parallel steps of the map pass a varying number of points, so that sweep can skip a later one.
    faulted |= sweep(coordinator, ["lease"], "crash", lambda world: None)
    effects = ("claim", "gate", "create", "swap", "remind", "step", "acquire", "release")
    assert faulted >= {f"{side} {effect}" for side in ("before", "after") for effect in effects}


@pytest.mark.parametrize("afterwards", [new_owner_goes_first, zombie_goes_first, paused_and_wiped])
def test_a_worker_frozen_at_any_point_breaks_no_guarantee_when_it_wakes(coordinator, afterwards, durability):
    assert "after step" in sweep(coordinator, SHORT, "freeze", afterwards)


def test_the_model_notices_when_fencing_is_off(coordinator, monkeypatch):
    create = MemoryStore.create

    def overwrite_journals(store, key, data):
        if key.startswith("journals/"):
            store.objects.pop(key, None)
        return create(store, key, data)

    monkeypatch.setattr(MemoryStore, "create", overwrite_journals)
    with pytest.raises(AssertionError, match=r"5: work\d+ was lost, and then wrote"):
        sweep(coordinator, SHORT, "freeze", zombie_goes_first)


def test_the_model_notices_when_the_gate_is_off(coordinator, monkeypatch):
    monkeypatch.setattr(Gate, "admit", lambda *_: None)
    with pytest.raises(AssertionError, match=r"1: .* was admitted during a pause"):
        sweep(coordinator, SHORT, "freeze", paused_and_wiped)


@pytest.mark.parametrize("durability", ["buffered"], indirect=True)
def test_the_model_notices_when_a_buffer_is_not_adopted(coordinator, monkeypatch, durability):
    monkeypatch.setattr(takeover, "_adopted", lambda *_: None)
    with pytest.raises(AssertionError, match=r"3: .* ran again after its checkpoint"):
        sweep(coordinator, SHORT, "crash", lambda world: None)


def test_the_model_notices_when_leases_go_unchecked(coordinator, monkeypatch):
    monkeypatch.setattr(Leases, "_verify", lambda *_: None)
    with pytest.raises(AssertionError, match=r"7: .* began before its leases"):
        sweep(coordinator, SHORT, "crash", lambda world: None)
