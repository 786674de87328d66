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
from layby.workers.engine.environment import Host
from layby.workers.runner import Runner

_EVERY = 0.2
_FLUSH_COMMITS_AFTER = 0.5
_FLUSH_METER_EVERY = 1.0
_UNWIND_PATIENCE = 10.0

log = logging.getLogger("layby")


class Watch:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._runners: set[Runner] = set()
        self._errands: set[object] = set()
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
                    self._send("meter", lambda: self._host.deployment.meter.flush(self._host.deployment.coordinator))
            except Exception:
                log.exception("The watch over live runs failed, and goes on.")

    def _tend(self, runners: list[Runner]) -> None:
        """What needs no coordinator, and so goes on through an outage."""
        for runner in runners:
            room = runner.execution.room
            for keeper in runner.leases.renewals_due():
                self._send(keeper, keeper.renew)
            if runner.claim.overdue(_FLUSH_COMMITS_AFTER):
                self._send(runner.claim, functools.partial(_flush, runner))
            if len(runner.claim.unbundled) > 2 * bundles.MOST_PAGES:
                self._send((runner, "bundle"), runner.claim.bundle)
            if self._host.stopping() and room.idle:
                room.close(halts.STOPPING)
            if room.halt and room.quiet > _UNWIND_PATIENCE:
                # The agent has swallowed the unwind and carries on. It can start nothing, so the drain need not wait.
                self._send(runner, runner.conclude)

    def _listen(self, runners: list[Runner]) -> None:
        deployment = self._host.deployment
        pulse = deployment.pulse()
        if not pulse.ready:
            return
        control = CONTROL_LOG.cached(pulse).state
        rebuilt, self._generation = pulse.generation != self._generation, pulse.generation
        known = deployment.coordinator.get([runner.claim.entry.id for runner in runners])
        for runner, entry in zip(runners, known, strict=True):
            execution, claim = runner.execution, runner.claim
            execution.gate.lane_held = bool(control.holds_on(claim.entry.lane))
            if entry is None or entry.token != claim.entry.token:
                if entry is not None:
                    execution.stop(halts.FENCED)
            elif rebuilt or execution.gate.unreported or entry.mail > len(claim.mail):
                execution.gate.unreported = True
                self._send(execution, functools.partial(_report, runner))
            elif execution.room.idle and claim.cancelled:
                execution.stop(halts.CANCELLED)
            elif execution.room.idle and execution.gate.pause_awaited:
                execution.stop(halts.HELD if execution.gate.lane_held else halts.YIELDING)

    def _send(self, subject: object, errand: Callable[[], None]) -> None:
        """On another thread, and one at a time for each subject, since an errand may sit out an outage."""

        def run() -> None:
            try:
                with suppress(LaybyError, Fenced, halts.Unwind):
                    errand()
            except Exception:
                log.exception("The watch over live runs failed, and goes on.")
            finally:
                self._errands.discard(subject)

        if subject not in self._errands:
            self._errands.add(subject)
            try:
                threads().submit(run)
            except RuntimeError:
                self._errands.discard(subject)
                # An interpreter that is exiting takes no more work, and by then no run is left.
                if not self._host.stopping():
                    raise


def _flush(runner: Runner) -> None:
    try:
        runner.claim.flush()
    except Fenced:
        runner.execution.stop(halts.FENCED)


def _report(runner: Runner) -> None:
    runner.execution.gate.look()
    runner.execution.room.wake_all()
