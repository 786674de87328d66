"""What Layby asks of Redis and S3, as counted on their side: when idle, for each step and for each run."""

import time
from collections.abc import Callable

import psutil

from benchmarks.contestants.layby_fleet import Rig, rig
from benchmarks.suite.trial import Trial
from benchmarks.suite.work import Work, warm_up

# Long enough for what a worker does after a run has ended, or after it has booted.
_SETTLE = 3
_S3 = "S3 requests"


def idle(trial: Trial) -> None:
    """an idle worker: CPU, S3 requests and Redis calls"""
    seconds = trial.session.size(10, 2)
    with rig(trial.contestant, linked=True) as layby:
        [worker] = layby.start_workers(1, trial.session.slots)
        process = psutil.Process(worker.pid)
        warm_up(layby.perform, 4)
        time.sleep(_SETTLE)
        for _ in range(trial.rounds):
            before = sum(process.cpu_times()[:2])
            spent, took = _spent(layby, lambda: time.sleep(seconds))
            cpu = trial.add("CPU", "% of a core", 100 * (sum(process.cpu_times()[:2]) - before) / took)
            rates = {name: trial.add(name, "a second", amount / took) for name, amount in spent.items()}
    trial.judge(cpu, at_most=1)
    if _S3 in rates:
        trial.judge(rates[_S3], at_most=1)


def requests(trial: Trial) -> None:
    """Redis calls and S3 requests for each step and each run, from runs of 5 and of 25 steps"""
    session = trial.session
    count, few, many = session.size(100, 10), 5, session.size(25, 10)
    with rig(trial.contestant, linked=True) as layby:
        layby.start_workers(session.processes, session.slots)
        warm_up(layby.perform, session.size(session.processes * session.slots, 4))
        time.sleep(_SETTLE)
        background, window = _spent(layby, lambda: time.sleep(session.size(10, 2)))

        def per_run(steps: int) -> dict[str, float]:
            spent, took = _spent(layby, lambda: _perform_without_polling(layby, Work(count, steps)))
            return {name: (amount - background[name] * took / window) / count for name, amount in spent.items()}

        for _ in range(trial.rounds):
            short, long = per_run(few), per_run(many)
            for name in short:
                per_step = (long[name] - short[name]) / (many - few)
                trial.add(f"{name} for each step", "", per_step)
                trial.add(f"{name} for each run, with its start and result", "", short[name] - few * per_step)


def _perform_without_polling(layby: Rig, work: Work) -> None:
    jobs = work.jobs()
    runs = layby.start_logged(jobs)
    layby.await_steps("end", runs, work.steps - 1)
    time.sleep(_SETTLE)
    layby.finish(jobs, runs)


def _spent(layby: Rig, during: Callable[[], None]) -> tuple[dict[str, float], float]:
    before, began = _meters(layby), time.monotonic()
    during()
    return {name: reading - before[name] for name, reading in _meters(layby).items()}, time.monotonic() - began


def _meters(layby: Rig) -> dict[str, float]:
    if not (redis := layby.redis_info()):
        return {}
    s3 = layby.link.counts()
    return {
        _S3: sum(s3.values()),
        # The two classes that S3 prices apart.
        "S3 PUT and LIST requests": s3["PUT"] + s3["POST"] + s3["LIST"],
        "S3 GET requests": s3["GET"] + s3["HEAD"],
        "Redis script calls": sum(redis.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("eval", "evalsha")),
        "Redis socket reads (the broker's too)": redis["total_reads_processed"],
        "Redis commands (those in scripts too)": redis["total_commands_processed"],
        "Redis CPU ms": 1000 * (redis["used_cpu_sys"] + redis["used_cpu_user"]),
    }
