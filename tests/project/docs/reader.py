"""Follows a page as its reader would, in an empty folder with the embedded set-up."""

import doctest
import os
import re
import sys
from pathlib import Path

from layby.control.state import members
from tests.support.fleet import Worker
from tests.support.waiting import until

# What differs from one machine or moment to the next: times, digests and ids, hosts, durations.
_INCIDENTAL = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.]+Z|\b[0-9a-f]{12,}\b|[\w.-]+@[\w.-]*\w|\b\d[\d.]*[smhd]\b(?: \d+[smh]\b)?"
)


def follow(page, fleet, monkeypatch):
    monkeypatch.chdir(fleet.folder)
    monkeypatch.delenv("LAYBY_HOME")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    blocks, names = page.blocks(), {"__name__": "__main__"}
    files = [block for block in blocks if "title" in block.marks]
    for block in files:
        path = fleet.folder / block.marks["title"]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(block.text)
        # The OpenAI Agents SDK is also named `agents`, and an earlier test may have imported it.
        monkeypatch.delitem(sys.modules, path.stem, raising=False)
    try:
        for block in (block for block in blocks if block.runs):
            try:
                _run(block, fleet, names)
            except Exception as error:
                error.add_note(f"In the block at {block.place}")
                raise
    finally:
        # The next page may have a module of the same name.
        for block in files:
            sys.modules.pop(Path(block.marks["title"]).stem, None)


def matches(shown, printed, *, varies=False):
    def normalised(text):
        text = _INCIDENTAL.sub("#", text)
        return " ".join((re.sub(r"\d+", "#", text) if varies else text).split())

    pattern = ".*".join(re.escape(part.strip()) for part in normalised(shown).split("..."))
    return bool(re.fullmatch(pattern, normalised(printed)))


def _run(block, fleet, names):
    if block.language == "python":
        exec(compile(block.text, block.place, "exec"), names)
    elif block.language == "pycon":
        _run_doctest(block, names)
    elif block.language == "console":
        for command, shown in block.commands():
            _compare(block, fleet, command, shown)
    elif "worker" in block.marks:
        _start_worker(block, fleet)
    else:
        fleet.run("bash", "-e", "-o", "pipefail", "-c", block.text)


def _run_doctest(block, names):
    session = doctest.DocTestParser().get_doctest(block.text, names, block.place, block.place, 0)
    runner, complaints = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    outcome = runner.run(session, out=complaints.append, clear_globs=False)
    assert outcome.attempted, "A pycon block needs a line that starts with >>>"
    assert not outcome.failed, "".join(complaints)
    names.update(session.globs)


def _compare(block, fleet, command, shown):
    exit_code = int(block.marks.get("exit", 0))
    printed = []

    def prints_it():
        done = fleet.run("bash", "-o", "pipefail", "-c", command, exit_code=exit_code)
        # A page need not show stderr, where a slow machine gets lines of progress.
        printed[:] = [done.stderr + done.stdout, done.stdout + done.stderr, done.stdout]
        return any(matches(shown, each, varies="varies" in block.marks) for each in printed)

    assert until(prints_it, printed) if "eventually" in block.marks else prints_it(), f"$ {command}\n{printed[0]}"


def _start_worker(block, fleet):
    if "restart" in block.marks:
        assert {worker.stop() for worker in fleet.workers} == {0}
    deployment = fleet.deployment()

    def present():
        return {each.id for each in members.member_statuses(deployment) if each.info}

    def has_joined():
        assert worker.process.poll() is None, worker.log()
        return present() - before

    before = present()
    worker = Worker(f"worker{len(fleet.workers)}", ["bash", "-c", f"exec {block.text}"], fleet.folder, os.environ)
    fleet.workers.append(worker)
    until(has_joined, "the worker to boot")
