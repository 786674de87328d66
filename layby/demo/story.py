"""The demo, scene by scene. Each scene waits for what it shows, so it is the same on any machine."""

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
from layby.demo.ledger import StepName, judge
from layby.demo.report import counted, show_findings, show_verdict
from layby.demo.sources import Selection
from layby.demo.stage import SLOTS, Stage
from layby.errors import LaybyError
from layby.run import Run

R = TypeVar("R")

_PATIENCE = 40
# Fewer than one worker's slots, so that the reviews that linger never keep ingest from a slot.
_CAUGHT_MID_WAY = SLOTS - 2
_EDITIONS = ("the index on the old workers", "the index on the new workers")


class Story:
    def __init__(self, stage: Stage, selection: Selection) -> None:
        self._stage = stage
        self._files = _files(selection)
        self._deployment = Deployment(Settings.load())
        self._review = agents.app.lane("review")
        self._ingested: list[agents.Ingested] = []
        self._scenes = 0

    def tell(self) -> bool:
        """True if every guarantee held."""
        # A server that cannot be reached is named here, before any worker starts.
        fleet.status(self._deployment)
        first = [file for file in self._files if file.linger_in]
        rest = self._files[len(first) :]
        problem = ""
        try:
            self._begin(first)
            self._pause(first)
            self._scene("The ingest lane goes on, on the same workers.")
            self._ingest_while_paused(rest[::2], _EDITIONS[0])
            self._replace_workers()
            index = self._ingest_while_paused(rest[1::2], _EDITIONS[1])
            show_findings(index, self._resume())
        except LaybyError as error:
            problem = f"The demo could not finish. {error}"
        return show_verdict(judge(agents.ledger.events(), self._expected_steps()), problem)

    def _begin(self, files: Sequence[agents.File]) -> None:
        self._scene("Start two Celery workers. Each serves both lanes, ingest and review.")
        self._start_workers("worker-1", "worker-2")
        self._scene(f"Ingest {counted(len(files), 'file')}. Each starts a review of {len(CHECKS)} steps.")
        agents.linger_flag.touch()
        self._ingest(files)
        lingering = {("review", file.name, file.linger_in) for file in files}
        self._until(lambda: lingering <= {event.name for event in agents.ledger.events()}, "the reviews to begin")
        say("   One step of each review is kept slow, like a call to a model, so the pause finds it in flight.")

    def _pause(self, files: Sequence[agents.File]) -> None:
        self._scene("Pause the review lane.", "layby pause review --wait")
        lane = self._review.pause("demo")
        say(f"   review is {lane.state}, with {counted(lane.in_flight, 'step')} in flight.")
        agents.linger_flag.unlink()
        lane = self._review.pause("demo", wait=True, timeout=_PATIENCE)
        agents.ledger.write("drained")
        say(f"   review is {lane.state}, with {counted(lane.in_flight, 'step')} in flight. Parked at a checkpoint:")
        done = Counter(each.subject for each in agents.ledger.events() if (each.kind, each.lane) == ("end", "review"))
        for file in files:
            steps = done[file.name]
            say(f"   [{'#' * steps:.<{len(CHECKS)}}] {steps} of {len(CHECKS)} steps  {file.name}")

    def _ingest_while_paused(self, files: Sequence[agents.File], edition: str) -> agents.Index:
        self._ingest(files)
        [index] = self._results([agents.index.start(edition, [each.outline for each in self._ingested])], "the index")
        lane = self._review.status()
        read = f"read {counted(len(files), 'more file')} and " if files else ""
        say(f"   ingest {read}indexed {counted(index.lines, 'line')}.")
        parked, queued = counted(lane.runs["paused"], "run"), lane.runs["queued"]
        say(f"   review is {lane.state}: {parked} parked, {queued} queued, {lane.in_flight} in flight.")
        return index

    def _replace_workers(self) -> None:
        pids = " ".join(str(worker.pid) for worker in self._stage.workers.values())
        self._scene("Kill both workers.", f"kill -9 {pids}")
        self._stage.kill_workers()
        say("   No worker is left. The checkpoints and the pause are in the store.")
        self._scene("Start two new workers. They never heard the pause, and keep to it.")
        self._start_workers("worker-3", "worker-4")

    def _resume(self) -> list[agents.Finding]:
        self._scene("Resume the review lane.", "layby resume review")
        agents.ledger.write("resuming")
        self._review.resume()
        reviews = self._results([agents.app.get_run(each.review_id) for each in self._ingested], "the reviews")
        say(f"   {counted(len(reviews), 'review')} completed. Those that were parked went on from their checkpoints.")
        return [finding for findings in reviews for finding in findings]

    def _scene(self, title: str, command: str = "") -> None:
        self._scenes += 1
        say(f"\n{self._scenes}. {title}" + (f"\n   $ {command}" if command else ""))

    def _start_workers(self, *names: str) -> None:
        def are_up() -> bool:
            return set(names) <= {each.name.partition("@")[0] for each in fleet.status(self._deployment).workers}

        for name in names:
            self._stage.start_worker(name)
        self._until(are_up, "the workers to boot")
        say(f"   {' and '.join(f'{name} (pid {self._stage.workers[name].pid})' for name in names)} are up.")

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
        """Gives up only when no step has begun or ended for a long time, so a slow machine is no failure."""
        size, moved_at = -1, 0.0
        with progress() as show:
            while not condition():
                self._stage.require_workers_alive()
                if size != (size := agents.ledger.size()):
                    moved_at = time.monotonic()
                elif time.monotonic() - moved_at > _PATIENCE:
                    raise LaybyError(f"Nothing happened in {_PATIENCE} s of waiting for {what}.")
                show(f"   Waiting for {what}{detail()}")
                time.sleep(0.1)

    def _expected_steps(self) -> list[StepName]:
        return [
            *(("ingest", file.name, step) for file in self._files for step in ("read", "outline")),
            *(("ingest", edition, "merge") for edition in _EDITIONS),
            *(("review", file.name, check) for file in self._files for check in CHECKS),
        ]


def _files(selection: Selection) -> list[agents.File]:
    # Never the last check, or the review would have nothing left for a new worker.
    middle = list(CHECKS)[1:-1]
    caught = min(_CAUGHT_MID_WAY, max(1, len(selection.files) // 3))
    return [
        agents.File(
            # With backslashes doubled, two files never get the same name.
            name=safe(str(path.relative_to(selection.folder)).replace("\\", "\\\\")),
            path=os.fsencode(path),
            linger_in=middle[(2 + 3 * place) % len(middle)] if place < caught else "",
        )
        for place, path in enumerate(selection.files)
    ]
