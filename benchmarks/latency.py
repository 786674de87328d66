"""How soon pause, --wait, resume and status answer, with four workers."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import report
from benchmarks.fleets import new_fleet
from tests.support.fleet import reaches
from tests.support.waiting import PATIENCE, until

WORKERS = 4
RUNS = 8
STEPS_BEFORE_PARKING = 40


def pause_call(fleet, agents):
    lane = agents.app.lane("review")
    runs = _start_and_stop_in_first_step(fleet, agents)
    began = time.perf_counter()
    lane.pause()
    took = time.perf_counter() - began
    fleet.ledger.release("review0")
    _finish(lane, runs)
    return took


def waiting_call(fleet, agents):
    return _after_last_step(fleet, agents, lambda: agents.app.lane("review").pause(wait=True, timeout=PATIENCE))


def waiting_command(fleet, agents):
    return _after_last_step(fleet, agents, lambda: fleet.cli("pause", "review", "--wait"))


def resume_to_next_step(fleet, agents):
    lane, ledger = agents.app.lane("review"), fleet.ledger
    last, following = f"review{STEPS_BEFORE_PARKING - 1}", f"review{STEPS_BEFORE_PARKING}"
    ledger.hold(last)
    run = agents.review.start(steps=STEPS_BEFORE_PARKING + 1)
    until(lambda: ledger.events("begin", run=run.id, label=last), "the last step before the pause")
    lane.pause()
    ledger.release(last)
    reaches(run, "paused")
    # Long enough for the workers to fall idle, and out of step with their timers.
    time.sleep(random.uniform(0.5, 1))
    asked = time.time()
    _finish(lane, [run])
    [begun] = ledger.events("begin", run=run.id, label=following)
    return begun["at"] - asked


def status_process(fleet, agents):
    began = time.perf_counter()
    fleet.cli("status")
    return time.perf_counter() - began


FIGURES = [
    ("`pause`, as a Python call", "100 ms", pause_call),
    ("last step's end to the return of `pause(wait=True)`", "250 ms", waiting_call),
    ("last step's end to the exit of `layby pause --wait`", "250 ms", waiting_command),
    (f"`resume` to the next step, {STEPS_BEFORE_PARKING} steps in", "250 ms", resume_to_next_step),
    ("`layby status`, as a whole process", "1000 ms", status_process),
]


def measure(setup, rounds):
    with new_fleet(setup) as fleet:
        agents = fleet.load("tests.support.agents.chains")
        fleet.start_workers(WORKERS)
        for name, target, sample in FIGURES:
            yield report.Figure(name, setup, "ms", [1000 * sample(fleet, agents) for _ in range(rounds)], target)
        assert fleet.ledger.repeated() == []


def _after_last_step(fleet, agents, pause_and_wait):
    lane = agents.app.lane("review")
    runs = _start_and_stop_in_first_step(fleet, agents)
    with ThreadPoolExecutor(1) as operator:
        waiting = operator.submit(pause_and_wait)
        until(lambda: waiting.done() or lane.status().holds, "the hold")
        # A wait polls more slowly after its first second. The steps end at a random point between two such polls.
        time.sleep(random.uniform(1.2, 1.4))
        assert not waiting.done(), waiting.result()
        fleet.ledger.release("review0")
        waiting.result()
        returned = time.time()
    last_end = max(event["at"] for event in fleet.ledger.events("end"))
    _finish(lane, runs)
    return returned - last_end


def _start_and_stop_in_first_step(fleet, agents):
    fleet.ledger.hold("review0")
    runs = agents.review.start_many([{"steps": 2}] * RUNS)
    until(lambda: len(fleet.ledger.in_flight()) == RUNS, "every run to be in its first step")
    return runs


def _finish(lane, runs):
    lane.resume()
    for run in runs:
        run.result(timeout=PATIENCE)


if __name__ == "__main__":
    report.main(__doc__, measure, rounds=15)
