"""Deployments and crashes during an agent that has parallel steps, retries, timers, signals and a child."""

import pytest

from layby import RunBlocked
from tests.support.fleet import reaches
from tests.support.waiting import until

TOOLS = ["tool0", "tool1", "tool2"]
RESULT = [*TOOLS, 3, "help", True, "publish"]


def in_flight(ledger):
    return [label for _, label in ledger.in_flight()]


def test_a_deploy_during_parallel_steps_can_be_checked_before_the_resume_and_repeats_nothing(fleet, pool):
    agents, ledger = fleet.load("tests.support.agents.researching"), fleet.ledger
    old = fleet.start_worker("--concurrency", "1", pool=pool)
    for label in TOOLS:
        ledger.hold(label)
    run = agents.research.start()
    until(lambda: in_flight(ledger) == TOOLS)
    assert agents.app.lane("review").pause().in_flight == 3
    for label in TOOLS:
        ledger.release(label)
    agents.app.lane("review").pause(wait=True)
    assert sorted(ledger.labels(run.id, "end")) == TOOLS
    old.kill()

    check = ("resume", "review", "--check", fleet.module)
    [misfit] = fleet.json(*check, env={"TEST_STEP_NAME": "renamed"}, exit_code=1)["would_block"]
    assert (misfit["run"], misfit["step"]) == (run.id, "tool")
    assert "cannot carry on: 0" in fleet.cli(*check).stdout
    assert (run.status().state, len(ledger.events("begin"))) == ("paused", 3)

    # With one slot, the child can run only if the waiting parent holds none.
    fleet.start_worker("--concurrency", "1", pool=pool)
    agents.app.lane("review").resume()
    until(lambda: ledger.events("end", label="help"))
    fleet.cli("signal", run.id, "approval", "true")
    assert (run.result(timeout=45), ledger.repeated()) == (RESULT, [])


def test_timers_signals_and_children_come_back_from_the_store_alone(networked):
    agents, ledger = networked.load("tests.support.agents.researching"), networked.ledger
    victim = networked.start_worker("--lanes", "review")
    run = agents.research.start(nap=6)
    reaches(run, "waiting")
    victim.kill()
    run.signal("approval", True)
    networked.redis.client().flushall()

    networked.start_worker(wait=False)
    [published] = until(lambda: ledger.events("end", label="publish"))
    assert published["at"] >= ledger.events("end", label="try3")[0]["at"] + 6
    assert (run.result(timeout=45), ledger.repeated()) == (RESULT, [])


def test_a_crash_repeats_only_the_parallel_steps_in_flight_and_keeps_the_count_of_attempts(fleet):
    agents, ledger = fleet.load("tests.support.agents.researching"), fleet.ledger
    for label in ("tool1", "try2"):
        ledger.hold(label)
    run = agents.research.start()
    run.signal("approval", True)
    worker = fleet.start_worker()
    until(lambda: len(fleet.json("show", run.id)["steps"]) == 2)
    worker.kill()
    ledger.release("tool1")
    worker = fleet.start_worker()
    until(lambda: ledger.events("begin", label="try2"))
    worker.kill()
    ledger.release("try2")
    fleet.start_worker()
    assert run.result(timeout=45) == RESULT
    assert ledger.repeated() == [(run.id, "tool1"), (run.id, "try2")]


def test_a_once_step_that_a_crash_leaves_in_doubt_blocks_its_run_until_it_is_resolved(fleet):
    agents, ledger = fleet.load("tests.support.agents.researching"), fleet.ledger
    ledger.hold("publish")
    happened, did_not = runs = agents.research.start_many([{}] * 2)
    for run in runs:
        run.signal("approval", True)
    victim = fleet.start_worker()
    until(lambda: in_flight(ledger) == ["publish"] * 2)
    victim.kill()
    ledger.release("publish")
    fleet.start_worker()
    for run in runs:
        with pytest.raises(RunBlocked, match=f"layby resolve {run.id}"):
            run.result(timeout=45)

    assert "layby resolve" in fleet.cli("retry", happened.id, exit_code=2).stderr
    assert fleet.json("retry", "--lane", "review")["runs"] == []
    assert "does not fit" in fleet.cli("resolve", happened.id, "publish", "--result", "7", exit_code=2).stderr
    assert "may still be alive" in fleet.cli("resolve", happened.id, "publish", "--result", '"by hand"').stderr
    did_not.resolve("publish", rerun=True)
    assert [run.result(timeout=45)[-1] for run in runs] == ["by hand", "publish"]
    assert ledger.repeated() == [(did_not.id, "publish")]


def test_a_step_sees_that_a_pause_is_requested_and_an_agent_that_catches_every_halt_still_drains(embedded):
    agents = embedded.load("tests.support.agents.researching")
    embedded.start_worker()
    run = agents.swallows_pauses.start()
    until(embedded.ledger.in_flight)
    agents.app.lane("review").pause(wait=True, timeout=60)
    agents.app.lane("review").resume()
    assert (run.result(timeout=45), embedded.ledger.repeated()) == (0, [])
