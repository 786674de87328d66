"""The options and the report that benchmarks share: medians and ranges, as a Markdown table or JSON."""

import argparse
import json
import os
import platform
import statistics
from dataclasses import asdict, dataclass

from benchmarks.fleets import SETUPS, require_servers


@dataclass(frozen=True)
class Figure:
    name: str
    setup: str
    unit: str
    samples: list[float]
    target: str = ""

    @property
    def summary(self):
        return {"median": statistics.median(self.samples), "min": min(self.samples), "max": max(self.samples)}


def main(description, measure, rounds):
    """`measure(setup, rounds)` gives the figures of one set-up."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--setup", choices=SETUPS, help="only this one (default: both)")
    parser.add_argument("--rounds", type=int, default=rounds, help="samples for each figure (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    setups = [options.setup] if options.setup else SETUPS
    require_servers(setups)

    machine = {"cores": os.cpu_count(), "python": platform.python_version(), "load_before": _load()}
    figures = [figure for setup in setups for figure in measure(setup, options.rounds)]
    machine["load_after"] = _load()

    if options.json:
        print(json.dumps({"machine": machine, "figures": [asdict(each) | each.summary for each in figures]}, indent=2))
    else:
        print(_table(figures, setups))
        print(
            f"\nMedian (range) of {options.rounds}.", ", ".join(f"{name}: {value}" for name, value in machine.items())
        )


def _table(figures, setups):
    rows = {}
    for figure in figures:
        cell = "{median:.0f} {unit} ({min:.0f} to {max:.0f})".format(unit=figure.unit, **figure.summary)
        rows.setdefault(figure.name, [figure.name, figure.target]).append(cell)
    header = ["figure", "target", *setups]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows.values()])


def _load():
    return round(os.getloadavg()[0], 2)
