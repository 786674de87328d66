"""A snapshot sees the contents of a bytearray and the state of a Random, so a replay can restore them."""

import json
import random
from types import SimpleNamespace

from layby.integrations._apply_edits import EditApplier
from layby.integrations._edits import EditFinder
from layby.integrations._snapshots import Snapshots


def new_deps():
    return SimpleNamespace(buffer=bytearray(b"ab"), chance=random.Random(1))


def edit_of(change, deps):
    snapshots, lost = Snapshots([]), []
    before = snapshots.take(deps)
    change(deps)
    edit = EditFinder(snapshots).between([before], snapshots.take(deps), lost)
    assert lost == []
    return json.loads(json.dumps(edit))


def test_a_bytearray_and_a_random_are_edited_in_place_or_built_again():
    def change(deps):
        deps.buffer += b"\xff"
        deps.chance.gauss(0, 1)
        deps.added = [bytearray(b"new"), random.Random()]

    original, replica = new_deps(), new_deps()
    buffer, chance = replica.buffer, replica.chance
    EditApplier(Snapshots([])).apply(replica, edit_of(change, original))

    assert (buffer, chance.getstate()) == (b"ab\xff", original.chance.getstate())
    assert (type(replica.added[0]), replica.added[0]) == (bytearray, b"new")
    assert replica.added[1].getstate() == original.added[1].getstate()


def test_nothing_is_stored_for_a_bytearray_or_a_random_that_a_step_leaves_alone():
    assert edit_of(lambda deps: None, new_deps()) == {}
