"""Looks after a process's live runs between their boundaries, with a few coordinator calls for all of them."""

from __future__ import annotations

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from layby.checkpoints.format import bundles
from layby.control.log.control_log import CONTROL_LOG
from layby.control.ownership.owned_run import Fenced
from layby.errors import LaybyError
from layby.workers import halts
from layby.workers.concurrency.event_loop import threads
from layby.workers.concurrency.running_time import running_time
from layby.workers.engine.environment import Environment
from layby.workers.runner import Runner

_EVERY = 0.2
_FLUSH_COMMITS_AFTER = 0.5
_FLUSH_METER_EVERY = 1.0
_UNWIND_PATIENCE = 10.0

log = logging.getLogger("layby")


class RunMonitor:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._runners: set[Runner] = set()
        self._jobs: set[object] = set()
        self._occupied = threading.Event()
        self._generation = ""
        threading.Thread(target=self._keep_watching, name="layby-watch", daemon=True).start()

    @contextmanager
    def over(self, runner: Runner) -> Iterator[None]:
        self._runners.add(runner)
        self._occupied.set()
        try:
            yield
        finally:
            self._runners.discard(runner)

    def _keep_watching(self) -> None:
        next_flush = 0.0
        while self._occupied.wait():
            time.sleep(_EVERY)
            # The clock advances only while it is read.
            running_time()
            self._occupied.clear()
            if self._runners:
                self._occupied.set()
            runners = [runner for runner in list(self._runners) if runner.started]
            try:
                self._tend(runners)
                # Not on this thread: a coordinator that hangs must not delay what needs none.
                if runners:
                    self._send("listen", functools.partial(self._listen, runners))
                if not self._runners or time.monotonic() >= next_flush:
                    next_flush = time.monotonic() + _FLUSH_METER_EVERY
                    self._send("meter", lambda: self._env.deployment.meter.flush(self._env.deployment.coordinator))
            except Exception:
                log.exception("The watch over live runs failed, and goes on.")

    def _tend(self, runners: list[Runner]) -> None:
        """What needs no coordinator, and so goes on through an outage."""
        for runner in runners:
            branches = runner.execution.branches
            for holder in runner.leases.renewals_due():
                self._send(holder, holder.renew)
            if runner.owned.overdue(_FLUSH_COMMITS_AFTER):
                self._send(runner.owned, functools.partial(_flush, runner))
            if len(runner.owned.unbundled) > 2 * bundles.MOST_PAGES:
                self._send((runner, "bundle"), runner.owned.bundle)
            if self._env.stopping() and branches.idle:
                branches.close(halts.STOPPING)
            if branches.halt and branches.quiet > _UNWIND_PATIENCE:
                # The agent has swallowed the unwind and carries on. It can start nothing, so the drain need not wait.
                self._send(runner, runner.conclude)

    def _listen(self, runners: list[Runner]) -> None:
        deployment = self._env.deployment
        snapshot = deployment.snapshot()
        if not snapshot.ready:
            return
        control = CONTROL_LOG.cached(snapshot).state
        rebuilt, self._generation = snapshot.generation != self._generation, snapshot.generation
        known = deployment.coordinator.get([runner.owned.row.id for runner in runners])
        for runner, row in zip(runners, known, strict=True):
            execution, owned = runner.execution, runner.owned
            execution.gate.lane_held = bool(control.holds_on(owned.row.lane))
            if row is None or row.token != owned.row.token:
                if row is not None:
                    execution.stop(halts.FENCED)
            elif rebuilt or execution.gate.unreported or row.mail > len(owned.messages):
                execution.gate.unreported = True
                self._send(execution, functools.partial(_report, runner))
            elif execution.branches.idle and owned.cancelled:
                execution.stop(halts.CANCELLED)
            elif execution.branches.idle and execution.gate.pause_awaited:
                execution.stop(halts.HELD if execution.gate.lane_held else halts.YIELDING)

    def _send(self, subject: object, job: Callable[[], None]) -> None:
        """On another thread, and one at a time for each subject, since an errand may sit out an outage."""

        def run() -> None:
            try:
                with suppress(LaybyError, Fenced, halts.Unwind):
                    job()
            except Exception:
                log.exception("The watch over live runs failed, and goes on.")
            finally:
                self._jobs.discard(subject)

        if subject not in self._jobs:
            self._jobs.add(subject)
            try:
                threads().submit(run)
            except RuntimeError:
                self._jobs.discard(subject)
                # An interpreter that is exiting takes no more work, and by then no run is left.
                if not self._env.stopping():
                    raise


def _flush(runner: Runner) -> None:
    try:
        runner.owned.flush()
    except Fenced:
        runner.execution.stop(halts.FENCED)


def _report(runner: Runner) -> None:
    runner.execution.gate.look()
    runner.execution.branches.wake_all()
