"""What more workers bring, and what they cost a pause."""

import random
import time

from benchmarks.contestants.layby_fleet import rig
from benchmarks.suite.results import Figure
from benchmarks.suite.trial import Trial
from benchmarks.suite.work import PATIENCE, Work, timed, warm_up

# Few slots and long steps, so that eight workers wait on their steps and not for one machine's cores.
_SLOTS, _STEP_SECONDS = 8, 0.5
_PAUSES_IN_A_ROUND = 5


def workers(trial: Trial) -> None:
    """steps a second of 8 worker processes against 1, with 8 slots each and steps that wait for 500 ms"""
    most = trial.session.size(8, 2)
    for _ in range(trial.rounds):
        one, many = (_throughput(trial, count) for count in (1, most))
    trial.judge(many, one, at_least=round(0.9 * most, 1))


def join(trial: Trial) -> None:
    """how soon a worker that is added to a backlog has work"""
    with rig(trial.contestant) as layby:
        layby.start_workers(1, _SLOTS)
        for _ in range(trial.rounds):
            jobs = Work(trial.session.size(100, 20), 1).jobs()
            with layby.agents.held(0):
                runs = layby.start_logged(jobs, 0)
                layby.wait(lambda: len(layby.fleet.ledger.in_flight()) == _SLOTS, "the first worker to be full")
                launched = time.time()
                [added] = layby.start_workers(1, _SLOTS)
                layby.wait(lambda: len(layby.fleet.ledger.in_flight()) == 2 * _SLOTS, "the new worker to be full")
            layby.finish(jobs, runs)
            added.stop()
            ready, begun = (layby.fleet.ledger.events(event, pid=added.pid)[0]["at"] for event in ("ready", "begin"))
            # It may have claimed a run a moment before Celery calls it ready.
            took = trial.add("Celery's worker_ready to its first step", "s", max(0, begun - ready))
            trial.add("the start of its process to its first step", "s", begun - launched)
    trial.judge(took, at_most=1)


def pause(trial: Trial) -> None:
    """pausing 16 workers against 1, each with a step in flight"""
    one, many = (_pause(trial, count) for count in (1, trial.session.size(16, 3)))
    for figure, base in zip(many, one, strict=True):
        trial.judge(figure, base, at_most=2)


def _throughput(trial: Trial, count: int) -> Figure:
    work = Work(2 * count * _SLOTS, trial.session.size(10, 1), seconds=_STEP_SECONDS)
    with rig(trial.contestant) as layby:
        layby.start_workers(count, _SLOTS)
        warm_up(layby.perform, count * _SLOTS)
        return trial.add(f"{_workers(count)}, {work}", "steps/s", work.runs * work.steps / timed(layby.perform, work))


def _pause(trial: Trial, count: int) -> list[Figure]:
    with rig(trial.contestant) as layby:
        layby.start_workers(count, 1)
        with layby.lane.paused():
            pass
        for _ in range(trial.rounds * trial.session.size(_PAUSES_IN_A_ROUND, 2)):
            jobs = Work(count, 2).jobs()
            with layby.agents.held(0):
                runs = layby.start_logged(jobs, 0)
                layby.await_steps("begin", runs, 0)
                # Out of step with the workers' timers.
                time.sleep(random.uniform(0.2, 0.5))
                began = time.perf_counter()
                layby.lane.pause()
                call = trial.add(f"{_workers(count)}, the pause call", "ms", 1000 * (time.perf_counter() - began))
            layby.lane.pause(timeout=PATIENCE)
            whole = trial.add(f"{_workers(count)}, until drained", "ms", 1000 * (time.perf_counter() - began))
            layby.lane.resume()
            layby.finish(jobs, runs)
    return [call, whole]


def _workers(count: int) -> str:
    return f"{count} worker{'s' * (count > 1)}"
