"""How time and memory grow with ten times the work. Each size gets a new deployment."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import psutil

from benchmarks.contestants.layby_fleet import Rig, rig
from benchmarks.suite.results import Figure
from benchmarks.suite.trial import Trial
from benchmarks.suite.work import PATIENCE, Job, Work, timed, warm_up

MB = 1e6


def steps(trial: Trial) -> None:
    """one run of 300 steps, and of 3,000: time and memory"""
    count = trial.session.size(300, 10)
    _compare(trial, Work(1, count), Work(1, 10 * count))


def runs(trial: Trial) -> None:
    """100 runs of 5 steps, and 1,000, each with a slot of its own: time and memory"""
    count = trial.session.size(100, 3)
    _compare(trial, Work(count, 5), Work(10 * count, 5), slots=math.ceil(10 * count / trial.session.processes))


def backlog(trial: Trial) -> None:
    """500 runs of one step, and 5,000, queued on a paused lane and then let go: time and memory"""
    count = trial.session.size(500, 5)
    _compare(trial, Work(count, 1), Work(10 * count, 1), paused=True)


def _compare(trial: Trial, small: Work, large: Work, *, slots: int | None = None, paused: bool = False) -> None:
    for _ in range(trial.rounds):
        few, many = (_measure(trial, work, slots or trial.session.slots, paused) for work in (small, large))
    for figure, base in zip(many[:2], few[:2], strict=True):
        trial.judge(figure, base, at_most=12)
    # Most of the peak is the idle processes. What the work adds says more, unless it is lost in the noise.
    if min(few[2].samples) >= 1:
        trial.judge(many[2], few[2])


def _measure(trial: Trial, work: Work, slots: int, paused: bool) -> list[Figure]:
    with rig(trial.contestant) as layby:
        workers = layby.start_workers(trial.session.processes, slots)
        warm_up(layby.perform, trial.session.size(40, 4))
        pids = [worker.pid for worker in workers] + ([layby.fleet.redis.process.pid] if layby.fleet.redis else [])
        with _memory_samples(pids) as memory:
            took = timed(partial(_behind_a_pause, layby) if paused else layby.perform, work)
    return [
        trial.add(f"{work}, time", "s", took),
        trial.add(f"{work}, peak memory", "MB", max(memory) / MB),
        trial.add(f"{work}, memory added", "MB", (max(memory) - memory[0]) / MB),
    ]


def _behind_a_pause(layby: Rig, jobs: Sequence[Job]) -> list[str]:
    with layby.lane.paused():
        started = layby.agents.plain.start_many(jobs)
    return [run.result(timeout=PATIENCE) for run in started]


@contextmanager
def _memory_samples(pids: Sequence[int]) -> Iterator[list[int]]:
    """The resident memory of those processes together: before, throughout and after."""
    processes, over = [psutil.Process(pid) for pid in pids], threading.Event()
    samples: list[int] = []

    def sample() -> None:
        samples.append(sum(process.memory_info().rss for process in processes))

    def keep_sampling() -> None:
        while not over.wait(0.05):
            sample()

    sample()
    sampler = threading.Thread(target=keep_sampling)
    sampler.start()
    try:
        yield samples
    finally:
        over.set()
        sampler.join()
    sample()
