import itertools
import json
from datetime import datetime

import redis

from tests.support.fleet import reaches
from tests.support.waiting import until


def most_at_once(events):
    return max(itertools.accumulate({"begin": 1, "end": -1}[each["event"]] for each in events))


def test_a_concurrency_limit_binds_the_fleet_and_changes_live(fleet):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    fleet.start_workers(2)
    fleet.cli("limit", "review", "--concurrency", "3")
    ledger.hold("review0")
    runs = agents.review.start_many([{"steps": 3, "seconds": 0.02}] * 8)
    until(lambda: len(ledger.in_flight()) == 3)
    agents.ingest.start().result(timeout=45)
    assert len(ledger.in_flight()) == 3
    agents.app.lane("review").limit(concurrency=5)
    until(lambda: len(ledger.in_flight()) == 5)
    agents.app.lane("review").limit(concurrency=1)
    ledger.release("review0")
    assert [run.result(timeout=45) for run in runs] == [3] * 8
    assert most_at_once(each for each in ledger.events() if each["label"] in ("review1", "review2")) == 1
    assert ledger.repeated() == []


def test_a_rate_binds_the_fleet_and_a_slow_lane_keeps_no_slot(fleet):
    agents, ledger = fleet.load("tests.support.agents.chains"), fleet.ledger
    fleet.start_workers(2, "--concurrency", "3")
    lane = agents.app.lane("review")
    lane.limit(rate=20)
    began = fleet.deployment().snapshot().now
    for run in agents.review.start_many([{"steps": 4}] * 10):
        run.result(timeout=45)
    starts = sorted(each["at"] for each in ledger.events("begin"))
    # Load can only make a step later.
    assert len(starts) == 40 and all(at >= began + place / 20 - 0.02 for place, at in enumerate(starts))

    lane.limit(rate=1 / 3600)
    slow = agents.review.start_many([{}] * 8)
    agents.ingest.start().result(timeout=45)
    until(lambda: lane.status().runs["running"] == 0)
    assert [ledger.labels(run.id) for run in slow] == [[]] * 8
    lane.limit(clear=True)
    assert [run.result(timeout=45) for run in slow] == [3] * 8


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


def test_an_operator_walks_a_run_through_a_paused_lane_and_forks_it(fleet, pool):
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


def test_log_lines_carry_lane_run_and_step_and_a_trace_goes_on_across_a_pause(embedded, pool):
    agents, ledger = embedded.load("tests.support.agents.observed"), embedded.ledger
    worker = embedded.start_worker("--log-format", "json", pool=pool)
    run = agents.chatty.start()
    reaches(run, "paused")
    worker.stop()
    second = embedded.start_worker(pool=pool)
    agents.app.lane("review").resume(hold="step")
    run.result(timeout=45)

    [said] = [line for line in map(json.loads, worker.log().splitlines()) if line["logger"] == "mine"]
    assert (said["lane"], said["run"], said["step"], said["message"]) == ("review", run.id, "first", "first\x1b[31m")
    assert f'[lane=review run={run.id} step="second"] second\\x1b[31m' in second.log()
    until(lambda: len(ledger.events("span")) == 4)
    first_step, first_claim, second_step, second_claim = spans = ledger.events("span")
    assert [span["name"] for span in spans] == ["step first", "run chatty", "step second", "run chatty"]
    assert len({span["trace"] for span in spans}) == 1
    assert first_step["parent"] == second_claim["parent"] == first_claim["id"]
    assert second_step["parent"] == second_claim["id"]


def test_the_shell_completes_lanes_and_run_ids(embedded):
    embedded.load("tests.support.agents.chains").review.options(run_id="doc-42").start()

    def offered(line):
        words = {"_LAYBY_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return embedded.cli(env=words).stdout.split()

    assert (offered("layby pause rev"), offered("layby show do")) == (["review"], ["doc-42"])
