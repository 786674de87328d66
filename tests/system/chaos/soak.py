"""A seeded soak: faults and pauses under a steady load, judged by what the steps did. Run it with scripts/chaos."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from tests.support.environment import without_settings
from tests.support.servers import BUCKET, DUMMY_AWS, S3Server
from tests.system.chaos import plan
from tests.system.chaos.judge import Judge
from tests.system.chaos.world import World

# A rebuild reads every run that the deployment has had, so a long soak changes to a new deployment now and then.
_FAULTS_PER_DEPLOYMENT = 100
_VIOLATIONS_SHOWN = 30


def main(arguments=None):
    options, faults = _parse(arguments)
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="layby-chaos-", dir=options.folder))
    kinds, figures, violations = Counter(), Counter(), []
    with ExitStack() as stack:
        _isolate(stack)
        s3 = None if options.embedded else stack.enter_context(S3Server(folder / "s3"))
        if s3:
            s3.client().create_bucket(Bucket=BUCKET)
        for first in range(0, len(faults), _FAULTS_PER_DEPLOYMENT):
            batch = faults[first : first + _FAULTS_PER_DEPLOYMENT]
            world = World(folder / f"from-fault-{first + 1}", options, s3)
            print(f"Faults {first + 1} to {first + len(batch)}, with logs in {world.folder}", file=sys.stderr)
            events = _run_faults(world, batch)
            judge = Judge(events, options.worker_timeout)
            kinds.update(each["kind"] for each in events if each["event"] == "fault")
            figures.update(judge.figures())
            violations += [(rule, f"{what} [{world.folder.name}]") for rule, what in judge.violations()]

    print(
        f"Seed {options.seed}, {'embedded' if options.embedded else 'Redis and S3'}, {time.monotonic() - began:.0f} s"
    )
    _print_table({**dict(sorted(kinds.items())), "faults in all": kinds.total()})
    _print_table({**figures, "violations": len(violations)})
    _print_violations(violations)
    if violations or options.keep:
        print(f"The ledgers and logs are in {folder}")
    else:
        shutil.rmtree(folder)
    return 1 if violations else 0


def _parse(arguments):
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="decides the faults, their order and their victims (default: 1)")
    add("--faults", type=_positive, default=60, metavar="N", help="how many, pauses included (default: 60)")
    add("--embedded", action="store_true", help="use SQLite and a folder, not Redis and MinIO")
    add("--only", nargs="+", metavar="KIND", help="only these kinds of fault")
    add("--at-once", type=_positive, default=4, metavar="N", help="how many faults may overlap (default: 4)")
    add(
        "--worker-timeout", type=_positive, default=3, metavar="SECONDS", help="raise it on a busy machine (default: 3)"
    )
    add(
        "--workers",
        default="tests.system.chaos.agents",
        metavar="MODULE",
        help="such as tests.system.chaos.unfenced or .gateless",
    )
    add("--folder", type=Path, help="where the ledgers and logs go (default: a temporary folder)")
    add("--keep", action="store_true", help="keep them even if nothing was violated")
    options = parser.parse_args(arguments)
    kinds = plan.EMBEDDED if options.embedded else plan.NETWORKED
    named = {kind.__name__: kind for kind in kinds}
    if unknown := set(options.only or ()) - set(named):
        parser.error(f"no fault here is named {', '.join(sorted(unknown))}. Choose from: {', '.join(sorted(named))}")
    if options.folder:
        options.folder = options.folder.resolve()
        options.folder.mkdir(parents=True, exist_ok=True)
    chosen = {named[name]: kinds[named[name]] for name in options.only or named}
    return options, plan.draw(chosen, options.faults, options.seed)


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _isolate(stack):
    """The soak sees none of the developer's settings or credentials, so it cannot reach a real deployment."""
    stack.enter_context(patch.dict(os.environ, {**without_settings(), **DUMMY_AWS}, clear=True))


def _run_faults(world, faults):
    with world.cleanup:
        world.open()
        plan.inject(world, faults)
        world.settle()
    return world.tail.events()


def _print_table(rows):
    print()
    for name, count in rows.items():
        print(f"{name.replace('_', ' '):<34}{count:>7}")


def _print_violations(violations):
    shown = Counter()
    for rule, what in violations:
        shown[rule] += 1
        if shown[rule] <= _VIOLATIONS_SHOWN:
            print(f"VIOLATION {rule}: {what}")


if __name__ == "__main__":
    # Workers have process groups of their own, so only the clean-up ends them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
