"""DBOS: a workflow of steps, which a client puts on a queue in Postgres."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dbos import DBOS, DBOSClient, EnqueueOptions, WorkflowHandle

from benchmarks.contestants.processes import READY, scratch, workers
from benchmarks.contestants.roster import Contestant
from benchmarks.contestants.servers import postgres, postgres_row_bytes
from benchmarks.suite.work import Job, fold, step

_NAME = "benchmark"
_POOL = 20
# Both default to a second, which would be most of a short run's time.
_QUEUE_POLL, _RESULT_POLL = 0.05, 0.01


@contextmanager
def enter(variant: str, processes: int, slots: int) -> Iterator[Contestant]:
    with scratch() as folder, postgres(processes * _POOL) as url, workers(processes, folder, __name__, url, slots):
        client = DBOSClient(system_database_url=url)
        options = EnqueueOptions(queue_name=_NAME, workflow_name=_NAME)

        def perform(jobs: Sequence[Job]) -> list[str]:
            handles: list[WorkflowHandle[str]] = [client.enqueue(options, job) for job in jobs]
            return [handle.get_result(polling_interval_sec=_RESULT_POLL) for handle in handles]

        try:
            yield Contestant(perform, lambda: postgres_row_bytes(url))
        finally:
            client.destroy()


def _serve(url: str, slots: int) -> None:
    DBOS(
        config={
            "name": _NAME,
            "system_database_url": url,
            "sys_db_pool_size": _POOL,
            "executor_id": str(os.getpid()),
            "log_level": "WARNING",
        }
    )
    durable_step = DBOS.step()(step)

    @DBOS.workflow(name=_NAME)
    def run(job: Job) -> str:
        digest = ""
        for number in range(job["steps"]):
            digest = fold(digest, durable_step(job, number))
        return digest

    DBOS.launch()
    DBOS.register_queue(_NAME, worker_concurrency=slots, polling_interval_sec=_QUEUE_POLL)
    print(READY, flush=True)
    signal.pause()


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
