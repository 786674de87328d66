"""What runs cost a worker while they are inside a step and while they wait, and how late a timer fires.

Sizes: --busy N runs inside a step (default: 1000), --waiting N waiting runs (default: 100000).
"""

import argparse
import functools
import random
import secrets
import sys
import time

import psutil

from benchmarks import report
from benchmarks.fleets import new_fleet
from layby.broker_config.coordinator.data import Change
from layby.checkpoints.format.records import Page, RunRef
from layby.checkpoints.format.run_objects import journal_of, read_start, write_start
from layby.checkpoints.stores.protocol import in_parallel
from layby.control.state import transitions
from tests.support.fleet import reaches
from tests.support.waiting import PATIENCE, until

AGENTS = "benchmarks.waiting_agents"
MB = 1e6
IDLE_SECONDS = 6
TIMERS_IN_A_ROUND = 5
BATCH = 1000
IDLE_FIGURES = [("memory", "MB"), ("CPU time", "ms/min"), ("coordinator requests", "/min"), ("store requests", "/min")]


def memory_inside_steps(setup, agent, count):
    with new_fleet(setup) as fleet:
        getattr(fleet.load(AGENTS), agent).start_many([{}] * count)
        worker = fleet.start_worker("--concurrency", str(count))

        def all_inside():
            time.sleep(0.5)
            return len(fleet.ledger.in_flight()) == count

        until(all_inside, "every run to be in its step", timeout=10 * PATIENCE)
        # The worker's monitor thread allocates memory too, so take the peak over several of its rounds.
        peak = 0
        for _ in range(20):
            time.sleep(0.1)
            peak = max(peak, psutil.Process(worker.pid).memory_info().rss)
        assert fleet.ledger.repeated() == []
        return peak / MB


def idle_cost(fleet, agents, rounds):
    """The samples of each of IDLE_FIGURES, for a worker that has just booted."""
    worker = fleet.start_worker(env={agents.COUNTS: str(fleet.folder)})
    process = psutil.Process(worker.pid)

    def spent():
        requests = [(fleet.folder / part).stat().st_size for part in ("coordinator", "store")]
        return [1000 * sum(process.cpu_times()[:2]), *requests]

    time.sleep(2)
    samples = []
    for _ in range(rounds):
        before = spent()
        time.sleep(IDLE_SECONDS)
        rates = [(now - then) * 60 / IDLE_SECONDS for then, now in zip(before, spent(), strict=True)]
        samples.append([process.memory_info().rss / MB, *rates])
    worker.stop()
    return [list(column) for column in zip(*samples, strict=True)]


def park(fleet, agents, count):
    """A worker parks one run, on a signal and a timer. The others are copies, in the store and the coordinator."""
    worker, run = fleet.start_worker(), agents.waiter.start()
    reaches(run, "waiting")
    worker.stop()
    deployment = fleet.deployment()
    store, coordinator = deployment.store, deployment.coordinator
    [row], start = coordinator.get([run.id]), read_start(store, run.id)
    pages = journal_of(store, row.run).read_range(1, row.pages)
    journal = Page(writer=pages[0].writer, records=[record for page in pages for record in page.records])

    def copy(number):
        twin = RunRef(id=f"{run.id}-{number}", incarnation=secrets.token_hex(8))
        write_start(store, start.model_copy(update={"run": twin}))
        journal_of(store, twin).write(1, journal)
        return Change(twin.id, "", transitions.changed(row, id=twin.id, incarnation=twin.incarnation, pages=1))

    for first in range(1, count, BATCH):
        coordinator.swap(in_parallel(copy, range(first, min(count, first + BATCH))))
    assert coordinator.run_counts().counts["main"]["waiting"] == count
    return agents.app.get_run(f"{run.id}-{count - 1}")


def timer_delays(agents):
    # Long enough to park, and out of step with the workers' upkeep.
    runs = [agents.sleeper.start(3 + random.uniform(0, 1)) for _ in range(TIMERS_IN_A_ROUND)]
    return [1000 * run.result(timeout=PATIENCE) for run in runs]


def measure(setup, rounds, *, busy, waiting):
    for kind, agent in (("sync", "busy"), ("async", "busy_async")):
        samples = [memory_inside_steps(setup, agent, busy) for _ in range(rounds)]
        yield report.Figure(f"a worker's memory, {busy:,} {kind} runs inside a step", setup, "MB", samples, "400 MB")

    with new_fleet(setup) as fleet:
        agents = fleet.load(AGENTS)
        empty = idle_cost(fleet, agents, rounds)
        last = park(fleet, agents, waiting)
        full = idle_cost(fleet, agents, rounds)
        for (name, unit), none, many in zip(IDLE_FIGURES, empty, full, strict=True):
            yield report.Figure(f"an idle worker's {name}, no run", setup, unit, none)
            yield report.Figure(f"an idle worker's {name}, {waiting:,} runs waiting", setup, unit, many, "the same")

        fleet.start_worker()
        last.signal("go", "a copy is a real run")
        assert last.result(timeout=PATIENCE) == "a copy is a real run"
        delays = [delay for _ in range(rounds) for delay in timer_delays(agents)]
        yield report.Figure("a timer's time to the next step, beside those runs", setup, "ms", delays, "1000 ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--busy", type=int, default=1000)
    parser.add_argument("--waiting", type=int, default=100_000)
    sizes, sys.argv[1:] = parser.parse_known_args()
    if sizes.busy < 1 or sizes.waiting < 2:
        parser.error("--busy must be 1 or more, and --waiting 2 or more")
    report.main(__doc__, functools.partial(measure, **vars(sizes)), rounds=3)
