"""Both coordinators answer any sequence of calls alike."""

import math
import secrets

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from layby.broker_config.coordinator.data import Change, Commit, Rules, RunRow
from layby.broker_config.coordinator.redis.coordinator import RedisCoordinator
from layby.broker_config.coordinator.sqlite.coordinator import SqliteCoordinator
from tests.broker_config.coordinator.shorthand import row

IDS = ["a", "B", "a.1", "10"]
LANES = ["x", "y:z"]
OWNERS = ["v", "w"]
STATES = ["queued", "running", "blocked"]
QUEUES = [(lane, queue) for lane in LANES for queue in ["p", "q@1"]]
NEVER = 4e9


def some(random, choices):
    return random.choices(choices, k=random.randint(0, 4))


def any_row(random, run_id):
    pick, (lane, queue), owner = random.choice, random.choice(QUEUES), random.choice(["", "", *OWNERS])
    times = {"created": pick([0, 1, 2.5]), "wake_at": pick([0, 1, 2, NEVER]), "lease_at": pick([0, 1, math.inf])}
    ownership = {"owner": owner, "token": owner and "t", "lost": pick(["", "[]"]), "flights": pick(["", "given"])}
    place = {"lane": lane, "queue": queue, "rank": pick([0, -1, 1, 1, 2]), "state": pick(STATES)}
    place["awaits"] = pick(["", '["child:c"]', '["child:c", "signal:s"]'])
    return row(run_id, revision=pick(["r1", "r2"]), mail=pick([0, 0, 1]), **times, **ownership, **place)


def any_call(random, number, known: dict[str, RunRow]):
    """A random call, as a function of a coordinator and its generation. Most calls use the right revision or token."""
    pick = random.choice
    run_id, owner, limit, lanes = pick(IDS), pick(OWNERS), pick([0, 1, 2, 9]), some(random, LANES)
    current = known.get(run_id) or row(run_id, revision="")
    change = Change(run_id, pick([current.revision] * 4 + ["", "r1"]), pick([None, *[any_row(random, run_id)] * 5]))
    stale, token, read = random.random() < 0.15, pick([current.token] * 3 + ["t"]), pick([0, 1, 2])
    limits = {lane: pick([1, 1, 2]) for lane in some(random, LANES)}, dict.fromkeys(some(random, LANES), 600.0)
    rules, exempt = (
        Rules(pick([[], [], lanes, ["*"], ["*", f"-{LANES[0]}", *lanes]]), *limits),
        pick(["", "rate", "all"]),
    )
    published = pick(["ready", "ready", "control"]), number // 3, f"text {number}", pick([None, rules, rules])
    view = pick(
        [("owner", owner), ("timer", ""), ("lease", pick(LANES)), ("lost", pick(LANES)), ("signal", pick(LANES))]
    )
    page = lanes, some(random, STATES), pick([1, math.inf]), limit
    queues, reminders = some(random, QUEUES) * 2, (some(random, IDS), some(random, IDS), pick([0, 600]))
    running = {lane: pick(["", f"running {number}"]) for lane in some(random, LANES)}
    commit = Commit(number + 1, f"text {number}", pick([0, 0, number // 2]))
    return pick(
        [
            *[lambda c, generation: c.swap([change], "over" if stale else generation)] * 4,
            *[lambda c, generation: c.publish("over" if stale else generation, *published)] * 2,
            *[lambda c, _: c.claim(owner, "host", f"t{number}", queues, limit)] * 2,
            *[lambda c, _: c.gate(run_id, token, read, "closed", f"open {number}", exempt)] * 3,
            *[lambda c, _: c.gate(run_id, token, read, "", "", exempt, commit)] * 2,
            lambda c, generation: c.claim(
                owner, "host", f"t{number}", queues, limit, read > 0, "over" if stale else generation
            ),
            lambda c, _: round(c.take_turn(LANES[0], 900) / 600),
            lambda c, _: (c.count({run_id: 1.5}), c.counters()),
            lambda c, _: (c.keep(dict.fromkeys(lanes, f"text {number}"), 600), c.recall(LANES)),
            lambda c, _: c.find(*view, limit),
            lambda c, _: c.page(*page),
            lambda c, _: c.lock(run_id, owner, 600),
            lambda c, _: c.beat(owner, f"info {number}"),
            lambda c, _: c.retire(owner),
            lambda c, _: c.report_tasks(
                owner, 1000 + (-number if stale else number), running, dict.fromkeys(lanes, f"open {number}")
            ),
            lambda c, _: c.task_reports(LANES[read % 2], 600 * limit),
            lambda c, _: c.remind(*reminders),
        ]
    )


def state_of(coordinator):
    members = sorted((member.id, member.info) for member in coordinator.members())
    buffers = [coordinator.buffer(run_id) for run_id in IDS]
    return (
        buffers,
        coordinator.get(IDS),
        coordinator.run_counts(),
        coordinator.snapshot().published,
        members,
        set(coordinator.reminders(9)),
    )


@settings(max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(random=st.randoms(use_true_random=True))
def test_both_coordinators_answer_the_same_calls_alike(shared_redis, tmp_path, random):
    name = secrets.token_hex(6)
    sqlite, redis = SqliteCoordinator(tmp_path / name), RedisCoordinator(shared_redis.url, name)
    generations = sqlite.snapshot().generation, redis.snapshot().generation
    for number in range(80):
        call = any_call(random, number, dict(zip(IDS, sqlite.get(IDS), strict=True)))
        assert call(sqlite, generations[0]) == call(redis, generations[1]), f"call {number}"
        assert state_of(sqlite) == state_of(redis), f"after call {number}"
