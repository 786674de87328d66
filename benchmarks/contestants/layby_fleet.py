"""Layby: `layby worker` as it comes, on Redis and S3 or embedded."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from benchmarks.contestants.roster import BUFFERED, EMBEDDED, Contestant
from benchmarks.contestants.servers import bucket, durable_redis
from benchmarks.fleets import new_fleet
from benchmarks.suite.work import PATIENCE, Job
from tests.support.fleet import Fleet, Worker
from tests.support.servers import BUCKET


@dataclass(frozen=True)
class Rig:
    fleet: Fleet
    agents: ModuleType

    def start_workers(self, count: int, slots: int) -> list[Worker]:
        return list(self.fleet.start_workers(count, "--concurrency", str(slots)))

    def perform(self, jobs: Sequence[Job]) -> list[str]:
        return [run.result(timeout=PATIENCE) for run in self.agents.plain.start_many(jobs)]

    def stored_bytes(self) -> int:
        if self.fleet.s3:
            pages = self.fleet.s3.client().get_paginator("list_objects_v2").paginate(Bucket=BUCKET)
            return sum(item["Size"] for page in pages for item in page.get("Contents", ()))
        store = Path(self.fleet.deployment().settings.store_url)
        return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


@contextmanager
def rig(variant: str) -> Iterator[Rig]:
    """An empty deployment, with no worker yet."""
    with new_fleet("embedded") as fleet, ExitStack() as stack:
        os.environ["BENCHMARK_DURABILITY"] = "buffered" if variant == BUFFERED else ""
        if variant != EMBEDDED:
            fleet.redis = stack.enter_context(durable_redis(fleet.folder))
            fleet.s3 = stack.enter_context(bucket(fleet.folder))
            os.environ.update(LAYBY_BROKER_URL=fleet.redis.url, LAYBY_STORE_URL=f"s3://{BUCKET}/benchmark")
        yield Rig(fleet, fleet.load(f"{__package__}.layby_agents"))


@contextmanager
def enter(variant: str, processes: int, slots: int) -> Iterator[Contestant]:
    with rig(variant) as deployed:
        deployed.start_workers(processes, slots)
        yield Contestant(deployed.perform, deployed.stored_bytes)
