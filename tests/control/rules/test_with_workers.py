from datetime import datetime

import redis

from tests.support.fleet import reaches
from tests.support.waiting import until


def test_holds_limits_and_paused_runs_outlive_every_worker_and_redis(networked):
    fleet = networked
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    timed, paused = agents.review.start(), agents.ingest.start()
    [hold] = fleet.json("pause", "review", "--hold", "quota", "--for", "4s")["lanes"][0]["holds"]
    fleet.cli("pause", "--run", paused.id[:10])
    agents.app.lane("ingest").limit(concurrency=7)
    redis.Redis.from_url(fleet.redis.url).flushall()
    fleet.start_worker()
    until(lambda: len(ledger.labels(timed.id, "end")) == 3)
    assert ledger.events("begin")[0]["at"] >= datetime.fromisoformat(hold["until"]).timestamp() - 0.02
    assert (paused.status().state, ledger.labels(paused.id)) == ("paused", [])
    assert agents.app.lane("ingest").status().limit.concurrency == 7


def test_an_operator_single_steps_a_run_on_a_paused_lane_and_forks_it(fleet, pool):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    fleet.start_worker(pool=pool)
    fleet.cli("pause", "--all", "--hold", "incident", "--wait")
    run, other = agents.review.options(run_id="walked").start(), agents.review.start()
    assert fleet.json("step", "walk")["step"]["result"] == 1
    assert run.step(timeout=45).result == 2
    fork = fleet.cli("fork", "walked", "--from", "review0", "--result", "10").stdout.strip()
    assert [ledger.labels(each) for each in (run.id, other.id, fork)] == [["review0", "review1"], [], []]
    assert "held by: incident" in fleet.cli("resume", "review", exit_code=3).stderr
    agents.app.resume_all(hold="incident")
    assert [each.result(timeout=45) for each in (run, other, agents.app.get_run(fork))] == [3, 3, 12]
    actions = [event["action"] for event in fleet.json("audit", "review", "--verify")["events"]]
    assert actions == ["pause", "step", "step", "fork", "resume", "resume"]


def test_pausing_a_run_waits_for_its_step_and_status_says_how_long_that_may_be(embedded):
    agents, ledger = embedded.load("tests.support.agents.chains"), embedded.ledger
    embedded.start_worker()
    lane = agents.app.lane("review")
    ledger.hold("review0")
    first = agents.review.start()
    until(ledger.in_flight)
    assert lane.status().likely_drain_seconds is None
    waited = embedded.cli("pause", "--run", first.id, "--timeout", "2s", exit_code=3)
    assert 'step "review0"' in waited.stderr
    assert "would repeat 1 step." in embedded.cli("status").stdout
    ledger.release("review0")
    reaches(first, "paused")
    assert ledger.labels(first.id) == ["review0"]

    ledger.hold("review0")
    agents.review.start()
    status = until(lambda: (now := lane.status()).likely_drain_seconds and now)
    assert abs(status.likely_drain_seconds + status.steps[0].age - first.show().steps[0].seconds) < 0.01
