"""What the agent does to the world. Each function is called as a step, or as a part of the lease."""

import re
import shutil
import tempfile
from pathlib import Path

from model import ask
from pydantic import BaseModel, Field

from layby import Lease


class Plan(BaseModel):
    keywords: list[str] = Field(min_length=1, max_length=3)


class Sentence(BaseModel):
    sentence: str = Field(max_length=160)


class Report(BaseModel):
    question: str
    answer: str
    notes: dict[str, str]
    """One note for each document, by the document's name."""


def take_snapshot(folder: str) -> Path:
    """A private copy, so that documents cannot change under a paused run. It stands for a sandbox."""
    if not Path(folder).is_dir():
        raise NotADirectoryError(f"{folder} is not a folder of documents.")
    return Path(shutil.copytree(folder, tempfile.mkdtemp(prefix="research-"), dirs_exist_ok=True))


async def plan(question: str) -> Plan:
    return await ask(f"Give up to three single words to search for, to answer this question: {question}", Plan)


def search(snapshot: Lease[Path], query: str) -> list[str]:
    """The names of the three documents that have most of the query's words."""
    wanted = _words(query)
    scores = {path.name: len(wanted & _words(path.read_text("utf-8"))) for path in snapshot.get().glob("*.md")}
    return sorted((name for name in scores if scores[name]), key=lambda name: (-scores[name], name))[:3]


async def read(snapshot: Lease[Path], question: str, name: str) -> str:
    text = (await snapshot.aget() / name).read_text("utf-8")
    return (await ask(f"{text}\nIn one sentence, what does this text say about: {question}", Sentence)).sentence


async def conclude(question: str, notes: list[str]) -> str:
    return (await ask("\n".join([*notes, f"From these notes, answer in one sentence: {question}"]), Sentence)).sentence


def publish(report: Report) -> None:
    """Appends to a file in place of sending an email, so a repeated call would be visible."""
    with Path("published.jsonl").open("a", encoding="utf-8") as file:
        file.write(report.model_dump_json() + "\n")


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))
