"""A replay repeats the edits that a step made to objects in place."""

import collections
import dataclasses
import json
import random
import socket
import types

from layby import Step
from layby.integrations._apply_edits import EditApplier
from layby.integrations._edits import EditFinder
from layby.integrations._snapshots import Snapshots
from layby.integrations._tracked_step import TrackedStep
from tests.layby.integrations.framework_runs import passes, worked
from tests.support.agents.baskets import Basket, Item
from tests.support.agents.graph_values import Patch, Trail, described, some_value
from tests.support.inline import work

GOLD = Item(name="gold")
SALES = []


class Database:
    connection, is_open = None, False


def edit_somewhere(chance, root):
    """One random change, somewhere below the root."""
    target, moved = root, []
    while True:
        parts = vars(target) if isinstance(target, Patch | Trail) else target
        parts = list(parts.values() if isinstance(parts, dict) else parts)
        inner = [each for each in parts if isinstance(each, list | dict | set | collections.deque | Patch | Trail)]
        if not inner or chance.random() < 0.3:
            break
        target = chance.choice(inner)
        moved = [each for each in inner if each is not target and isinstance(each, set)]
    new, dice = moved[0] if moved else some_value(chance, 2), chance.random()
    if isinstance(target, Patch):
        setattr(target, chance.choice(["inner", "added"]), new)
        target._seen += 1
    elif isinstance(target, Trail):
        target.length += 1
    elif isinstance(target, set):
        target.symmetric_difference_update({f"w{chance.randrange(99)}" for _ in range(20)})
    elif isinstance(target, dict):
        key = chance.choice("abc")
        old = target.pop(key, None)
        if dice < 0.8:
            target[key] = old if dice < 0.3 else new
    elif dice < 0.3 and target:
        del target[0]
    elif dice < 0.5:
        target.reverse()
    else:
        target.append(new)


def test_random_edits_are_made_again_on_an_equal_object():
    for seed in range(40):
        chance, snapshots, applier = random.Random(seed), Snapshots([]), EditApplier(Snapshots([]))
        original, replica = ([some_value(random.Random(seed + at)) for at in range(4)] for _ in range(2))
        for _ in range(6):
            before, lost = snapshots.take(original), []
            for _ in range(3):
                edit_somewhere(chance, original)
            edit = json.loads(json.dumps(EditFinder(snapshots).between([before], snapshots.take(original), lost)))
            for _ in range(2):
                applier.apply(replica, edit)
                assert (described(replica, sorted), lost) == (described(original, sorted), []), seed


def editing(make, *changes):
    async def main(ctx):
        deps = make()
        for change in changes:

            async def tool(change=change):
                change(deps)

            await TrackedStep(ctx, Step("tool", key=0), {"deps": deps}).arun(tool)
        return deps

    return main


def test_an_object_that_contains_itself_or_a_global_still_does_after_a_replay():
    main = editing(Basket, lambda basket: basket.items.extend([basket, GOLD, {"of": basket.items}]))

    for basket in passes(main, pausing=True):
        assert basket.items[0] is basket
        assert basket.items[1] is GOLD
        assert basket.items[2]["of"] is basket.items


def test_a_replay_does_not_reset_objects_that_outlive_the_run():
    SALES.clear()
    shop = Basket()

    def sell(deps):
        deps["sales"].append("ours")
        deps["shop"].total += 1

    async def main(ctx):
        await editing(lambda: {"sales": SALES, "shop": shop}, sell)(ctx)
        await ctx.wait_for("go")

    app, run = worked(main)
    SALES[:], shop.total = ["theirs"], 50
    run.signal("go")
    work(app)

    assert (run.status().state, SALES, shop.total) == ("completed", ["theirs"], 50)


def test_a_connection_that_a_step_opens_is_logged_and_not_restored_by_a_replay(caplog):
    def connect(deps):
        deps.database.connection, deps.database.is_open, deps.count = connection, True, 1

    with socket.socket() as connection:
        *_, deps = passes(editing(lambda: types.SimpleNamespace(database=Database()), connect), pausing=True)

    assert (deps.count, vars(deps.database)) == (1, {})
    assert "left a socket in its deps" in caplog.text


def test_a_class_that_is_gone_blocks_the_run_and_is_named():
    kind = dataclasses.make_dataclass("Voucher", ["code"], namespace={"__module__": __name__})
    name = kind.__qualname__

    async def main(ctx):
        basket = await editing(Basket, lambda basket: basket.items.append(kind("A")))(ctx)
        await ctx.wait_for("go")
        return basket.items[0].code

    app, run = worked(main)
    kind.__qualname__ = "Renamed"
    run.signal("go")
    work(app)
    assert run.status().state == "blocked"
    assert name in run.status().reason

    kind.__qualname__ = name
    run.retry()
    work(app)
    assert run.result(timeout=0) == "A"
