"""The end of the demo: what the reviews found, and whether the guarantees held."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from layby.cli.output import say
from layby.demo.checks import CHECKS
from layby.demo.ledger import Verdict

if TYPE_CHECKING:
    from layby.demo.agents import Finding, Index

_SHOWN_OF_EACH = 3
_FAULTS_SHOWN = 10


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_findings(index: Index, findings: Sequence[Finding]) -> None:
    sizes = [counted(index.files, "file"), counted(index.lines, "line"), counted(index.functions, "function")]
    say(f"\n{counted(len(findings), 'finding')} in {', '.join(sizes)}.")
    if index.most_imported:
        say(f"Imported most: {', '.join(f'{name} ({count})' for name, count in index.most_imported)}.")
    for check in CHECKS:
        found = sorted((each for each in findings if each.check == check), key=lambda each: -each.weight)
        if found:
            # One example from each file first, so that no single file fills the list.
            firsts = {each.file: each for each in reversed(found)}
            examples = sorted(found, key=lambda each: firsts[each.file] is not each)[:_SHOWN_OF_EACH]
            say(f"\n{check.capitalize()}: {len(found)}")
            for each in examples:
                say(f"   {each.file}:{each.line}  {each.text}")


def show_verdict(verdict: Verdict, problem: str = "") -> bool:
    """True if every guarantee held."""
    counts = {
        "steps run": verdict.run,
        "steps lost": len(verdict.lost),
        "steps repeated": len(verdict.repeated),
        "review steps during the pause": len(verdict.during_pause),
        "ingest steps during the pause": verdict.ingested_during_pause,
        "reviews carried on by a new worker": verdict.carried_over,
    }
    say("\nCounted from the ledger that the steps wrote themselves:")
    for label, count in counts.items():
        say(f"   {label:<36}{count:>5}")
    faults = [problem, *verdict.faults()] if problem else verdict.faults()
    say()
    for fault in faults[:_FAULTS_SHOWN]:
        say(fault)
    totals = f"{verdict.run} steps run, {len(verdict.lost)} lost, {len(verdict.repeated)} repeated."
    say(f"FAILED: {totals}" if faults else f"Every guarantee held: {totals}")
    return not faults
