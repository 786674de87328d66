"""The numbered sections of the demo. Each waits for the state that it shows, so the output is alike on any machine."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from layby.broker_config.settings import Settings
from layby.cli.output import progress, safe, say
from layby.control.deployment import Deployment
from layby.control.status import fleet
from layby.demo import agents
from layby.demo.checks import CHECKS
from layby.demo.deployment import SLOTS, DemoDeployment
from layby.demo.ledger import StepName, judge
from layby.demo.report import counted, show_findings, show_verdict
from layby.demo.sources import Selection
from layby.errors import LaybyError
from layby.run import Run

R = TypeVar("R")

_MAX_WAIT = 40
# Fewer than one worker's slots, so that the slow reviews always leave a slot for the ingest lane.
_SLOW_REVIEWS = SLOTS - 2
_INDEX_NAMES = ("the index on the old workers", "the index on the new workers")


class Walkthrough:
    def __init__(self, demo: DemoDeployment, selection: Selection) -> None:
        self._demo = demo
        self._files = _files(selection)
        self._deployment = Deployment(Settings.load())
        self._review = agents.app.lane("review")
        self._ingested: list[agents.Ingested] = []
        self._sections = 0

    def run(self) -> bool:
        """True if every guarantee held."""
        # If a server cannot be reached, this raises before any worker starts.
        fleet.status(self._deployment)
        first = [file for file in self._files if file.slow_check]
        later = self._files[len(first) :]
        problem = ""
        try:
            self._begin(first)
            self._pause(first)
            self._section("The ingest lane goes on, on the same workers.")
            self._ingest_while_paused(later[::2], _INDEX_NAMES[0])
            self._replace_workers()
            index = self._ingest_while_paused(later[1::2], _INDEX_NAMES[1])
            show_findings(index, self._resume())
        except LaybyError as error:
            problem = f"The demo could not finish. {error}"
        return show_verdict(judge(agents.ledger.events(), self._expected_steps()), problem)

    def _begin(self, files: Sequence[agents.File]) -> None:
        self._section("Start two Celery workers. Each serves both lanes, ingest and review.")
        self._start_workers("worker-1", "worker-2")
        self._section(f"Ingest {counted(len(files), 'file')}. Each starts a review of {len(CHECKS)} steps.")
        agents.slow_flag.touch()
        self._ingest(files)
        slow_steps = {("review", file.name, file.slow_check) for file in files}
        self._until(lambda: slow_steps <= {event.name for event in agents.ledger.events()}, "the reviews to begin")
        say("   One step of each review is kept slow, like a call to a model, so the pause finds it in flight.")

    def _pause(self, files: Sequence[agents.File]) -> None:
        self._section("Pause the review lane.", "layby pause review --wait")
        lane = self._review.pause("demo")
        say(f"   review is {lane.state}, with {counted(lane.in_flight, 'step')} in flight.")
        agents.slow_flag.unlink()
        lane = self._review.pause("demo", wait=True, timeout=_MAX_WAIT)
        agents.ledger.write("drained")
        say(f"   review is {lane.state}, with {counted(lane.in_flight, 'step')} in flight. Parked at a checkpoint:")
        done = Counter(each.subject for each in agents.ledger.events() if (each.kind, each.lane) == ("end", "review"))
        for file in files:
            steps = done[file.name]
            say(f"   [{'#' * steps:.<{len(CHECKS)}}] {steps} of {len(CHECKS)} steps  {file.name}")

    def _ingest_while_paused(self, files: Sequence[agents.File], index_name: str) -> agents.Index:
        self._ingest(files)
        [index] = self._results(
            [agents.index.start(index_name, [each.outline for each in self._ingested])], "the index"
        )
        lane = self._review.status()
        read = f"read {counted(len(files), 'more file')} and " if files else ""
        say(f"   ingest {read}indexed {counted(index.lines, 'line')}.")
        parked, queued = counted(lane.runs["paused"], "run"), lane.runs["queued"]
        say(f"   review is {lane.state}: {parked} parked, {queued} queued, {lane.in_flight} in flight.")
        return index

    def _replace_workers(self) -> None:
        pids = " ".join(str(worker.pid) for worker in self._demo.workers.values())
        self._section("Kill both workers.", f"kill -9 {pids}")
        self._demo.kill_workers()
        say("   No worker is left. The checkpoints and the pause are in the store.")
        self._section("Start two new workers. They never heard the pause, and keep to it.")
        self._start_workers("worker-3", "worker-4")

    def _resume(self) -> list[agents.Finding]:
        self._section("Resume the review lane.", "layby resume review")
        agents.ledger.write("resuming")
        self._review.resume()
        reviews = self._results([agents.app.get_run(each.review_id) for each in self._ingested], "the reviews")
        say(f"   {counted(len(reviews), 'review')} completed. Those that were parked went on from their checkpoints.")
        return [finding for findings in reviews for finding in findings]

    def _section(self, title: str, command: str = "") -> None:
        self._sections += 1
        say(f"\n{self._sections}. {title}" + (f"\n   $ {command}" if command else ""))

    def _start_workers(self, *names: str) -> None:
        def are_up() -> bool:
            return set(names) <= {each.name.partition("@")[0] for each in fleet.status(self._deployment).workers}

        for name in names:
            self._demo.start_worker(name)
        self._until(are_up, "the workers to boot")
        say(f"   {' and '.join(f'{name} (pid {self._demo.workers[name].pid})' for name in names)} are up.")

    def _ingest(self, files: Sequence[agents.File]) -> None:
        if files:
            self._ingested += self._results(agents.ingest.start_many({"file": file} for file in files), "ingest")

    def _results(self, runs: Sequence[Run[R]], what: str) -> list[R]:
        results: list[R] = []

        def are_in() -> bool:
            try:
                while len(results) < len(runs):
                    results.append(runs[len(results)].result(timeout=0.01))
            except TimeoutError:
                return False
            return True

        self._until(are_in, what, lambda: f": {len(results)} of {len(runs)}")
        return results

    def _until(self, condition: Callable[[], bool], what: str, detail: Callable[[], str] = str) -> None:
        """Gives up only when no step has begun or ended for a long time, so it does not fail on a slow machine."""
        size, moved_at = -1, 0.0
        with progress() as show:
            while not condition():
                self._demo.require_workers_alive()
                if size != (size := agents.ledger.size()):
                    moved_at = time.monotonic()
                elif time.monotonic() - moved_at > _MAX_WAIT:
                    raise LaybyError(f"Nothing happened in {_MAX_WAIT} s of waiting for {what}.")
                show(f"   Waiting for {what}{detail()}")
                time.sleep(0.1)

    def _expected_steps(self) -> list[StepName]:
        return [
            *(("ingest", file.name, step) for file in self._files for step in ("read", "outline")),
            *(("ingest", index_name, "merge") for index_name in _INDEX_NAMES),
            *(("review", file.name, check) for file in self._files for check in CHECKS),
        ]


def _files(selection: Selection) -> list[agents.File]:
    # The slow check is never the last, or the review would have nothing left for a new worker.
    middle = list(CHECKS)[1:-1]
    slow = min(_SLOW_REVIEWS, max(1, len(selection.files) // 3))
    return [
        agents.File(
            # With backslashes doubled, two files never get the same name.
            name=safe(str(path.relative_to(selection.folder)).replace("\\", "\\\\")),
            path=os.fsencode(path),
            slow_check=middle[(2 + 3 * place) % len(middle)] if place < slow else "",
        )
        for place, path in enumerate(selection.files)
    ]
