"""Measures Layby beside its peers and against its targets. Prints tables, and writes results.json and chart.svg."""

import argparse
import json
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.contestants.roster import DEFAULT, EMBEDDED, LAYBYS, NETWORKED, ROSTER
from benchmarks.suite import chart, costs, distant_store, growth, machine, many_runs, race, scale
from benchmarks.suite.results import markdown
from benchmarks.suite.session import Session
from benchmarks.suite.trial import LaybyWorkload
from tests.support.fleet import ROOT

USUAL = ["throughput", "latency", "io"]
LAYBY_ONLY = {
    "slow-s3": LaybyWorkload(distant_store.slow_s3, NETWORKED, rounds=3),
    "resume": LaybyWorkload(distant_store.resume, NETWORKED, rounds=3),
    "drain": LaybyWorkload(many_runs.drain, LAYBYS, rounds=3),
    "tenfold-steps": LaybyWorkload(growth.steps, LAYBYS, rounds=1),
    "tenfold-runs": LaybyWorkload(growth.runs, LAYBYS, rounds=1),
    "tenfold-backlog": LaybyWorkload(growth.backlog, LAYBYS, rounds=1),
    "rebuild": LaybyWorkload(many_runs.rebuild, [DEFAULT], rounds=1),
    "idle": LaybyWorkload(costs.idle, [DEFAULT, EMBEDDED], rounds=3),
    "requests": LaybyWorkload(costs.requests, NETWORKED, rounds=1),
    "scale-workers": LaybyWorkload(scale.workers, [DEFAULT], rounds=3),
    "scale-join": LaybyWorkload(scale.join, [DEFAULT], rounds=5),
    "scale-pause": LaybyWorkload(scale.pause, [DEFAULT], rounds=3),
}
WORKLOADS = [*race.COMPARISONS, *LAYBY_ONLY]


def main() -> int:
    options = _parser().parse_args()
    workloads = WORKLOADS if "all" in options.workloads else list(dict.fromkeys(options.workloads or USUAL))
    session = Session(options.contestants, options.processes, options.slots, options.rounds, options.quick)
    options.out.mkdir(parents=True, exist_ok=True)
    _prepare_process()
    began, hardware = time.monotonic(), machine.describe()
    if options.quick:
        session.results.note("--quick is a smoke test at small sizes. Its figures say nothing about the targets.")
    try:
        if comparisons := [name for name in workloads if name in race.COMPARISONS]:
            race.run(session, comparisons)
        for name in (name for name in workloads if name in LAYBY_ONLY):
            LAYBY_ONLY[name].run(session, name)
    except KeyboardInterrupt:
        session.results.failures.append("Interrupted.")

    hardware["load_after"] = machine.load()
    setup = {"workloads": workloads, "processes": options.processes, "slots": options.slots, "quick": options.quick}
    document = {"machine": hardware, "setup": setup, "seconds": round(time.monotonic() - began)}
    document |= session.results.document()
    print(*markdown(document), sep="\n")
    before, after = hardware["load_before"], hardware["load_after"]
    print(f"It took {document['seconds']} s, at a load of {before} before and {after} after.")
    for name, content in (("results.json", json.dumps(document, indent=2) + "\n"), ("chart.svg", chart.draw(document))):
        if content:
            (options.out / name).write_text(content)
            print(f"Wrote {options.out / name}")
    return 1 if session.results.failures or not session.results.figures else 0


def _prepare_process() -> None:
    # So that servers and workers are stopped on SIGTERM too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10240 if hard < 0 else min(hard, 10240)), hard))


def _parser() -> argparse.ArgumentParser:
    listing = [
        "workloads:",
        *(f"  {name:<17}{comparison.full}: {comparison.unit}" for name, comparison in race.COMPARISONS.items()),
        *(f"  {name:<17}{workload.measure.__doc__}" for name, workload in LAYBY_ONLY.items()),
        "\ncontestants:",
        *(f"  {name:<17}{spec.label}" for name, spec in ROSTER.items()),
        "\nA missed target is reported. Only a wrong result, an error or having nothing to measure exits with 1.",
    ]
    parser = argparse.ArgumentParser(
        "scripts/bench", None, __doc__, "\n".join(listing), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", type=_workload, metavar="WORKLOAD", help=f'or "all" (default: {" ".join(USUAL)})')
    add("-c", "--contestants", type=_contestants, default=list(ROSTER), metavar="A,B", help="default: all")
    add("-r", "--rounds", type=_positive, help="for every contestant (default: mostly 3, and fewer for slow peers)")
    add("--processes", type=_positive, default=2, help="worker processes of each contestant (default: %(default)s)")
    add("--slots", type=_positive, default=100, help="runs at once in each process (default: %(default)s)")
    add("--quick", action="store_true", help="small sizes and one round, to see that everything works")
    add("--out", type=Path, default=ROOT / "dist/bench", metavar="FOLDER", help="default: dist/bench in the checkout")
    return parser


def _known(name: str, names: list[str]) -> str:
    if name not in names:
        raise argparse.ArgumentTypeError(f'"{name}" is not one of {", ".join(names)}')
    return name


def _workload(name: str) -> str:
    return _known(name, [*WORKLOADS, "all"])


def _contestants(names: str) -> list[str]:
    return [_known(name.strip(), list(ROSTER)) for name in names.split(",")]


def _positive(digits: str) -> int:
    if not digits.isdecimal() or int(digits) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(digits)


if __name__ == "__main__":
    sys.exit(main())
