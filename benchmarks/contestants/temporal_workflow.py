"""Temporal's dev server on a database file: a workflow of activities, or of local activities.

Local activities are recorded together when the workflow task ends, so a crash can repeat finished ones.
"""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import PollerBehaviorAutoscaling, UnsandboxedWorkflowRunner, Worker

from benchmarks.contestants.processes import READY, scratch, workers
from benchmarks.contestants.roster import Contestant
from benchmarks.contestants.servers import TemporalServer
from benchmarks.suite.work import PATIENCE, Job, fold, text

_QUEUE = "benchmark"


@activity.defn
async def step(job: Job, number: int) -> str:
    if job["seconds"]:
        await asyncio.sleep(job["seconds"])
    return text(job, number)


@workflow.defn
class Run:
    @workflow.run
    async def run(self, job: Job, local: bool) -> str:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        digest = ""
        for number in range(job["steps"]):
            digest = fold(digest, await execute(step, args=[job, number], start_to_close_timeout=timedelta(minutes=1)))
        return digest


@contextmanager
def enter(variant: str, processes: int, slots: int) -> Iterator[Contestant]:
    with (
        scratch() as folder,
        TemporalServer(folder / "temporal") as server,
        workers(processes, folder, __name__, address := f"127.0.0.1:{server.port}", slots),
        asyncio.Runner() as loop,
    ):
        client = loop.run(Client.connect(address))
        started: list[str] = []

        async def perform(jobs: Sequence[Job]) -> list[str]:
            started.extend(job["seed"] for job in jobs)
            runs = [
                client.execute_workflow(Run.run, args=[job, variant == "local"], id=job["seed"], task_queue=_QUEUE)
                for job in jobs
            ]
            return await asyncio.wait_for(asyncio.gather(*runs), PATIENCE)

        async def history_bytes() -> int:
            runs = [await client.get_workflow_handle(run).describe() for run in started]
            return sum(run.raw_info.history_size_bytes for run in runs)

        yield Contestant(lambda jobs: loop.run(perform(jobs)), lambda: loop.run(history_bytes()))


async def _serve(address: str, slots: int) -> None:
    async with Worker(
        await Client.connect(address),
        task_queue=_QUEUE,
        workflows=[Run],
        activities=[step],
        # The sandbox only guards against mistakes, and would import this module again for each run.
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_workflow_tasks=max(2, slots),
        max_concurrent_activities=slots,
        max_concurrent_local_activities=slots,
        workflow_task_poller_behavior=PollerBehaviorAutoscaling(),
        activity_task_poller_behavior=PollerBehaviorAutoscaling(),
    ):
        print(READY, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
