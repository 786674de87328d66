"""Workloads with 30 ms added to every S3 request."""

import random
import time

from benchmarks.contestants.layby_fleet import Rig, rig
from benchmarks.contestants.roster import DEFAULT
from benchmarks.suite.trial import Trial
from benchmarks.suite.work import Work, timed, warm_up

DELAY = 0.03


def slow_s3(trial: Trial) -> None:
    """200 runs x 10 steps of 100 ms, and one such run: the wait that 30 ms on each S3 request adds"""
    session = trial.session
    steps = session.size(10, 3)
    with rig(trial.contestant, linked=True) as layby:
        layby.start_workers(session.processes, session.slots)
        warm_up(layby.perform, session.size(session.processes * session.slots, 4))
        # With many runs the cores are full, which hides the waiting. A single run shows all of it.
        for work in (Work(session.size(200, 10), steps, seconds=0.1), Work(1, steps, seconds=0.1)):
            # A result is polled for, which can add a request or two to a sample. One run is cheap to repeat.
            for index in range(trial.rounds * (session.size(3, 1) if work.runs == 1 else 1)):
                took = {}
                for delay in (DELAY, 0) if index % 2 else (0, DELAY):
                    layby.link.delay(delay)
                    took[delay] = timed(layby.perform, work)
                    trial.add(f"{work}, {1000 * delay:.0f} ms added", "s", took[delay])
                waits = trial.add(f"{work}, further wait", "requests", (took[DELAY] - took[0]) / DELAY)
            if trial.contestant == DEFAULT:
                trial.judge(waits, at_most=steps + 3)


def resume(trial: Trial) -> None:
    """from `resume` to the first new step of a 1,000-step run, with 30 ms on each S3 request"""
    steps = trial.session.size(1000, 30)
    with rig(trial.contestant, linked=True) as layby:
        [worker] = layby.start_workers(1, trial.session.slots)
        for _ in range(trial.rounds):
            jobs = Work(1, steps + 2).jobs()
            layby.link.delay(0)
            with layby.agents.held(steps):
                with layby.agents.held(steps - 1):
                    runs = layby.start_logged(jobs, steps - 1, steps)
                    layby.await_steps("begin", runs, steps - 1)
                    layby.lane.pause()
                layby.lane.pause(wait=True)
                asked = _resume(layby)
                [begun] = layby.await_steps("begin", runs, steps)
                same = trial.add(f"{steps:,} steps in, on the same worker", "s", begun["at"] - asked)
                layby.lane.pause()
            layby.lane.pause(wait=True)

            worker.stop()
            [worker] = layby.start_workers(1, trial.session.slots)
            asked = _resume(layby)
            [begun] = layby.await_steps("begin", runs, steps + 1)
            new = trial.add(f"{steps:,} steps in, on a new worker", "s", begun["at"] - asked)
            layby.finish(jobs, runs)
    trial.judge(same, at_most=1)
    trial.judge(new, at_most=1)


def _resume(layby: Rig) -> float:
    layby.link.delay(DELAY)
    # Long enough for the worker to fall idle, and out of step with its timers.
    time.sleep(random.uniform(0.5, 1))
    asked = time.time()
    layby.lane.resume()
    return asked
