"""Short ways to put a coordinator into a state."""

from layby.broker_config.coordinator.data import Change, Rules, RunRow


def row(run_id, **fields):
    usual = {"incarnation": "i", "lane": "a", "agent": "x", "created": 1, "revision": "r1", "queue": "q"}
    return RunRow(id=run_id, **usual | fields)


def add(coordinator, *rows):
    assert all(coordinator.swap([Change(each.id, "", each) for each in rows]))


def made_ready(coordinator):
    assert coordinator.publish(coordinator.snapshot().generation, "ready", 0, "")
    return coordinator


def hold(coordinator, number, *lanes):
    assert coordinator.publish(coordinator.snapshot().generation, "control", number, "", Rules(lanes))


def claim(coordinator, limit=100, owner="w", token="t", queues=(("a", "q"),)):
    return coordinator.claim(owner, f"{owner}@host", token, queues, limit)


def ids(rows):
    return [each.id for each in rows]
