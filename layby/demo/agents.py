"""The demo's agents. Import this only inside a `DemoDeployment`, which sets the environment that they read."""

from __future__ import annotations

import ast
import os
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from layby import Context, Layby
from layby.cli.output import safe
from layby.demo.checks import CHECKS
from layby.demo.ledger import Ledger
from layby.demo.module import parse
from layby.demo.sources import MAX_FILE_BYTES

app = Layby()
_folder = Path(os.environ["LAYBY_HOME"])
ledger = Ledger(_folder)
slow_flag = _folder / "slow"


@dataclass(frozen=True)
class File:
    name: str
    path: bytes
    """It is bytes because a path need not be valid text."""
    slow_check: str = ""
    """The check that stays in flight while `slow_flag` exists, as a slow call to a model would."""


@dataclass(frozen=True)
class Source:
    content: bytes
    problem: str = ""


@dataclass(frozen=True)
class Outline:
    lines: int
    functions: int
    imports: list[str]


@dataclass(frozen=True)
class Ingested:
    outline: Outline
    review_id: str


@dataclass(frozen=True)
class Index:
    files: int
    lines: int
    functions: int
    most_imported: list[tuple[str, int]]


@dataclass(frozen=True)
class Finding:
    check: str
    file: str
    line: int
    weight: int
    text: str


@app.agent(lane="ingest")
def ingest(ctx: Context, file: File) -> Ingested:
    source = ctx.step("read", _read, file)
    outline = ctx.step("outline", _outline, file, source)
    return Ingested(outline, ctx.spawn(review, file, source).id)


@app.agent(lane="ingest")
def index(ctx: Context, index_name: str, outlines: list[Outline]) -> Index:
    return ctx.step("merge", _merge, index_name, outlines)


@app.agent(lane="review")
def review(ctx: Context, file: File, source: Source) -> list[Finding]:
    return [finding for check in CHECKS for finding in ctx.step(check, _check, check, file, source)]


def _read(file: File) -> Source:
    with ledger.step("ingest", file.name, "read"):
        try:
            with Path(os.fsdecode(file.path)).open("rb") as opened:
                return Source(opened.read(MAX_FILE_BYTES))
        except OSError as error:
            return Source(b"", f"cannot be read: {error.strerror}")


def _outline(file: File, source: Source) -> Outline:
    with ledger.step("ingest", file.name, "outline"):
        module = parse(source.content)
        names = [alias.name for node in module.every(ast.Import) for alias in node.names]
        names += [node.module for node in module.every(ast.ImportFrom) if node.module and not node.level]
        functions = len(module.every(ast.FunctionDef)) + len(module.every(ast.AsyncFunctionDef))
        imports = {name.partition(".")[0] for name in names} - {"__future__"}
        return Outline(len(source.content.splitlines()), functions, sorted(imports))


def _merge(index_name: str, outlines: list[Outline]) -> Index:
    with ledger.step("ingest", index_name, "merge"):
        return Index(
            files=len(outlines),
            lines=sum(outline.lines for outline in outlines),
            functions=sum(outline.functions for outline in outlines),
            most_imported=Counter(name for outline in outlines for name in outline.imports).most_common(5),
        )


def _check(check: str, file: File, source: Source) -> list[Finding]:
    with ledger.step("review", file.name, check):
        while check == file.slow_check and slow_flag.exists():
            time.sleep(0.05)
        unread = check == "syntax" and source.problem
        found = [(1, 0, source.problem)] if unread else CHECKS[check](parse(source.content))
        return [Finding(check, file.name, line, weight, safe(text)) for line, weight, text in found]
