"""Celery: a chain with a task for each step. Redis is the broker, and keeps each task's result."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from celery import Celery, chain, signals

from benchmarks.contestants.processes import READY, scratch, workers
from benchmarks.contestants.roster import Contestant
from benchmarks.contestants.servers import durable_redis
from benchmarks.suite.work import PATIENCE, Job, fold, step


def _link(before: list[str], job: Job, number: int) -> list[str]:
    returned = step(job, number)
    return [fold(before[0], returned), returned]


def _app(url: str, slots: int) -> Celery:
    app = Celery("benchmark", broker=url, backend=url, set_as_current=False)
    app.conf.update(broker_pool_limit=slots, result_backend_thread_safe=True, worker_disable_rate_limits=True)
    app.task(name="link", shared=False)(_link)
    return app


@contextmanager
def enter(variant: str, processes: int, slots: int) -> Iterator[Contestant]:
    with (
        scratch() as folder,
        durable_redis(folder) as redis,
        workers(processes, folder, __name__, redis.url, slots),
        _app(redis.url, slots) as app,
    ):
        link = app.tasks["link"]

        def perform(jobs: Sequence[Job]) -> list[str]:
            chains = (chain(*(link.s(job, number) for number in range(job["steps"])), app=app) for job in jobs)
            results = [each.delay([""]) for each in chains]
            return [result.get(PATIENCE, follow_parents=False)[0] for result in results]

        def result_bytes() -> int:
            with redis.client() as client:
                return sum(client.strlen(key) for key in client.keys("celery-task-meta-*"))

        yield Contestant(perform, result_bytes)
        # A result unsubscribes when it is collected, which needs Redis.
        gc.collect()


def _serve(url: str, slots: int) -> None:
    signals.worker_ready.connect(lambda **_: os.write(1, READY.encode()), weak=False)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "WARNING"]
    pool = ["--pool", "threads", "--concurrency", str(slots), "--hostname", f"{os.getpid()}@benchmark"]
    _app(url, slots).worker_main(["worker", *pool, *quiet])


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
