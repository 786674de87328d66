"""The gate, from one run's side: asking it, and keeping the coordinator told of the steps in flight."""

from __future__ import annotations

import json
import threading
import time
from contextlib import suppress
from typing import Any

from layby.broker_config.coordinator import Verdict
from layby.control import rebuild
from layby.control.holds import catch_up_after_outage
from layby.errors import Unavailable
from layby.workers import halts
from layby.workers.claim import Claim
from layby.workers.halts import Halt
from layby.workers.host import Host

_FRESH_FOR = 0.5


class Gate:
    def __init__(self, host: Host, claim: Claim) -> None:
        self._host = host
        self._claim = claim
        self._flights: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()
        self.unreported = False

    def admit(self, step: str = "", name: str = "", timeout: float | None = None, once: bool = False) -> Halt | None:
        """None if the run may go on. A step that is named is then in flight, until it has `landed`."""
        claim, deployment = self._claim, self._host.deployment
        while True:
            if claim.cancelled:
                return halts.CANCELLED
            if self._host.stopping():
                return self._why_we_stop()
            self.landed(step)
            verdict, posted = claim.attempt(lambda: self._ask_afresh(step, name, timeout, once))
            if verdict == "rebuilding":
                claim.attempt(lambda: rebuild.ready(deployment))
            elif verdict == "mail":
                claim.read_mail(posted)
            elif verdict == "open" and claim.cancelled:
                # Another thread read the cancel while we were asking, so the coordinator saw no unread mail.
                self.landed(step)
            else:
                return {"open": None, "held": halts.HELD, "not_owner": halts.FENCED}[verdict]

    def landed(self, step: str) -> None:
        # The coordinator learns it with the next question, which saves a round trip for each step.
        if self._flights.pop(step, None):
            self.unreported = True

    def look(self) -> Verdict:
        """Report the steps in flight and read new mail, but admit nothing."""
        verdict, posted = self._ask({})
        if verdict == "mail":
            self._claim.read_mail(posted)
        return verdict

    def _why_we_stop(self) -> Halt:
        with suppress(Unavailable):
            if self.look() == "held":
                return halts.HELD
        return halts.CANCELLED if self._claim.cancelled else halts.STOPPING

    def _ask_afresh(self, step: str, name: str, timeout: float | None, once: bool) -> tuple[Verdict, int]:
        deployment = self._host.deployment
        catch_up_after_outage(deployment)
        now, asked = deployment.now(), time.monotonic()
        flight = {"step": step, "name": name, "since": now, "once": once}
        if timeout:
            flight["deadline"] = now + timeout
        verdict, posted = self._ask({step: flight} if step else {})
        if verdict == "open" and time.monotonic() - asked > _FRESH_FOR:
            # The coordinator stalled, and a pause given meanwhile may be in the store only.
            self.landed(step)
            catch_up_after_outage(deployment, force=True)
            return self._ask({step: flight} if step else {})
        return verdict, posted

    def _ask(self, entering: dict[str, dict[str, Any]]) -> tuple[Verdict, int]:
        claim = self._claim
        with self._lock:
            self.unreported = False
            flights = list(self._flights.values())
            try:
                verdict, posted = claim.deployment.coordinator.gate(
                    claim.entry.id,
                    claim.entry.token,
                    len(claim.mail),
                    json.dumps(flights),
                    json.dumps([*flights, *entering.values()]),
                )
            except BaseException:
                self.unreported = True
                raise
            self.unreported |= verdict == "rebuilding"
            if verdict == "open":
                self._flights.update(entering)
            return verdict, posted
