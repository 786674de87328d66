"""The gate, from one run's side: asking it, and keeping the coordinator told of the steps in flight."""

from __future__ import annotations

import functools
import json
import threading
import time
from contextlib import suppress
from typing import Any

from layby.broker_config.coordinator.data import Commit, Exemption, Verdict
from layby.checkpoints.format.records import Checkpoint
from layby.control.rules.holds import catch_up_after_outage
from layby.control.state import rebuild
from layby.errors import Unavailable
from layby.workers import halts
from layby.workers.engine.environment import Environment
from layby.workers.engine.worker_run import WorkerRun
from layby.workers.halts import Halt

_FRESH_FOR = 0.5
# For a later turn the run parks, so that a slow lane does not fill the slots of other lanes.
_LONGEST_WAIT_FOR_TURN = 1.5

_LONGEST_UNSTORED = 0.9
# After a quick step, its commit also admits the next. That holds for less time than any pause takes to give.
_QUICK_STEP, _ADMITTED_FOR = 0.02, 0.001

_REFUSALS = {
    Verdict.OPEN: None,
    Verdict.HELD: halts.HELD,
    Verdict.OVER_CONCURRENCY: halts.YIELDING,
    Verdict.NOT_OWNER: halts.FENCED,
}


class Gate:
    def __init__(self, env: Environment, run: WorkerRun) -> None:
        self._env = env
        self._run = run
        self._steps_in_flight: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()
        self._admitted_until = 0.0
        self.unreported = False
        self.lane_held = False
        """As last seen between boundaries. Only a hint: it admits and refuses nothing."""

    @property
    def pause_awaited(self) -> bool:
        return (self.lane_held or self._run.paused) and not self._run.permitted

    def admit(self, step: str = "", name: str = "", timeout: float | None = None, once: bool = False) -> Halt | None:
        """None if the run may go on. A step that is named is then in flight, until it has `landed`."""
        run, deployment = self._run, self._env.deployment
        exempt = self._exemption(step)
        while True:
            run.flush(_LONGEST_UNSTORED)
            if run.cancelled:
                return halts.CANCELLED
            if self._env.stopping():
                return self._why_we_stop()
            if run.paused and exempt != "all":
                return halts.YIELDING
            self.finished(step)
            if not once and self.just_admitted():
                self._steps_in_flight.update(self._in_flight(step, name, timeout, once))
                self.unreported = True
                return None
            verdict, posted = run.attempt(functools.partial(self._ask_afresh, step, name, timeout, once, exempt))
            if verdict == Verdict.REBUILDING:
                run.attempt(lambda: rebuild.ready(deployment))
            elif verdict == Verdict.UNREAD_MESSAGES:
                run.read_inbox(posted)
            elif verdict == Verdict.RATE_LIMITED:
                if not self._wait_for_turn():
                    return halts.HELD if self.lane_held else halts.YIELDING
                exempt = "rate"
            elif verdict == Verdict.OPEN and (run.cancelled or (run.paused and exempt != "all")):
                # Another thread read that mail while we were asking, so the coordinator saw none unread.
                self.finished(step)
            elif verdict == Verdict.OPEN and run.overdue(_LONGEST_UNSTORED):
                self.finished(step)
            else:
                return _REFUSALS[verdict]

    def commit(self, checkpoint: Checkpoint, commit: Commit) -> bool:
        """Hand a step's outcome to the coordinator. False unless it is known to be there."""
        deployment = self._env.deployment
        self.finished(checkpoint.step)
        trusted = deployment.coordinator.failures == deployment.control_read_at
        ahead = trusted and checkpoint.seconds < _QUICK_STEP and not self._steps_in_flight
        expected = self._in_flight("next", f"(after {checkpoint.name})", None, False) if ahead else {}
        asked = time.monotonic()
        try:
            verdict, _ = self._ask(expected, "", commit)
        except Unavailable:
            return False
        if ahead:
            # The watch tells the coordinator which step it turned out to be.
            self.finished("next")
            if verdict == Verdict.OPEN and (answered := time.monotonic()) - asked < _FRESH_FOR:
                self._admitted_until = answered + _ADMITTED_FOR
        return verdict not in (Verdict.REBUILDING, Verdict.NOT_OWNER)

    def just_admitted(self) -> bool:
        """Use up the admission that came with the last commit."""
        if not self._admitted_until:
            return False
        with self._lock:
            until, self._admitted_until = self._admitted_until, 0
        return time.monotonic() < until

    def finished(self, step: str) -> None:
        # The coordinator learns it with the next question, which saves a round trip for each step.
        if self._steps_in_flight.pop(step, None):
            self.unreported = True

    def look(self) -> Verdict:
        """Report the steps in flight and read new mail, but admit nothing."""
        verdict, posted = self._ask({}, "rate")
        if verdict == Verdict.UNREAD_MESSAGES:
            self._run.read_inbox(posted)
        return verdict

    def _exemption(self, step: str) -> Exemption:
        """Only a named step uses up a `layby step`, or counts against the lane's rate."""
        run = self._run
        if run.permitted:
            with self._lock:
                permitted, run.permitted = run.permitted, run.permitted and not step
            if permitted:
                return "all"
        return "" if step else "rate"

    def _wait_for_turn(self) -> bool:
        run = self._run
        wait = run.attempt(lambda: run.deployment.coordinator.take_turn(run.row.lane, _LONGEST_WAIT_FOR_TURN))
        turn = time.monotonic() + wait
        while wait <= _LONGEST_WAIT_FOR_TURN and (left := turn - time.monotonic()) > 0:
            if self.pause_awaited or self._env.stopping():
                return False
            time.sleep(min(left, 0.1))
        return wait <= _LONGEST_WAIT_FOR_TURN

    def _why_we_stop(self) -> Halt:
        with suppress(Unavailable):
            if self.look() == Verdict.HELD:
                return halts.HELD
        return halts.CANCELLED if self._run.cancelled else halts.STOPPING

    def _ask_afresh(
        self, step: str, name: str, timeout: float | None, once: bool, exempt: Exemption
    ) -> tuple[Verdict, int]:
        deployment = self._env.deployment
        catch_up_after_outage(deployment)
        entering, asked = self._in_flight(step, name, timeout, once), time.monotonic()
        verdict, posted = self._ask(entering, exempt)
        if verdict == Verdict.OPEN and time.monotonic() - asked > _FRESH_FOR:
            # The coordinator stalled, and a pause given meanwhile may be in the store only.
            self.finished(step)
            catch_up_after_outage(deployment, force=True)
            return self._ask(entering, exempt)
        return verdict, posted

    def _in_flight(self, step: str, name: str, timeout: float | None, once: bool) -> dict[str, dict[str, Any]]:
        now = self._env.deployment.now()
        flight = {"step": step, "name": name, "since": now, "once": once}
        if timeout:
            flight["deadline"] = now + timeout
        return {step: flight} if step else {}

    def _ask(
        self, entering: dict[str, dict[str, Any]], exempt: Exemption, commit: Commit | None = None
    ) -> tuple[Verdict, int]:
        run = self._run
        with self._lock:
            self.unreported, self._admitted_until = False, 0
            flights = list(self._steps_in_flight.values())
            try:
                verdict, posted = run.deployment.coordinator.gate(
                    run.row.id,
                    run.row.token,
                    len(run.messages),
                    json.dumps(flights),
                    json.dumps([*flights, *entering.values()]),
                    exempt,
                    commit,
                )
            except BaseException:
                self.unreported = True
                raise
            self.unreported |= verdict == Verdict.REBUILDING
            if verdict == Verdict.OPEN:
                self._steps_in_flight.update(entering)
            return verdict, posted
