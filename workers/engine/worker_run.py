"""A worker's tenure of a run: taking it over, and sitting out outages with its results in hand."""

from __future__ import annotations

import functools
import logging
import random
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from layby.broker_config.coordinator.data import Commit, RunRow
from layby.checkpoints.format.records import FINAL, Checkpoint, Claimed, InboxMessage, Record, Retried
from layby.checkpoints.format.run_objects import inbox_of
from layby.control.log.control_log import CONTROL_LOG
from layby.control.ownership.owned_run import Fenced, OwnedRun
from layby.control.runs import once_claims
from layby.control.state import rebuild, rows, transitions
from layby.errors import Unavailable
from layby.workers.engine.environment import Environment

T = TypeVar("T")

_LONGEST_BACKOFF = 2.0

log = logging.getLogger("layby")


class WorkerRun(OwnedRun):
    def __init__(self, env: Environment, row: RunRow) -> None:
        super().__init__(env.deployment, row)
        self._env = env
        self._claiming_once = threading.Lock()
        self._deferred: list[Record] = []
        self.permitted = False
        """`layby step` lets this claim run one step, although the run or its lane is paused."""

    def begin(self, trace: Callable[[], str] = lambda: "") -> bool:
        """Read the journal and fence earlier owners. False if the journal says that there is nothing to do."""
        # The entry is nearly always right about the journal's length. If not, our first write collides.
        look = False
        while True:
            self.load(look=look)
            # With the wrong key, the run is blocked before anything is written.
            self.deployment.keyring.unpack(self.start.salt)
            freeing = self._freeing_records()
            rest = self.history.parked_or_ended
            over = rest and rest.state in FINAL
            stuck = rest and rest.state in ("failed", "blocked") and not freeing
            if rest and (over or (stuck and (rest.state == "failed" or not self.cancelled))):
                # With all mail counted as read, or an entry that frees nothing would wake the run for ever.
                self.release(rest.model_copy(update={"mail": len(self.messages)}))
                return False
            # After the read: whoever takes the run from here on either reads our page or collides with it.
            if look and not self.owns_run():
                raise Fenced
            # Used up before its step, so that a crash cannot make two of it.
            permit = transitions.unused_permit(self.messages, self.history.consumed)
            self.permitted = bool(permit) and self._still_meant(permit)
            now, worker = self.deployment.now(), self.row.worker
            with suppress(Fenced):
                self.append(Claimed(type="claimed", at=now, worker=worker, permit=permit, trace=trace()), *freeing)
                return True
            look = True

    def commit(self, record: Checkpoint, send: Callable[[Commit], bool]) -> None:
        """Make a step's outcome as durable as the agent has asked for."""
        self.append(record)

    def defer(self, *records: Record) -> None:
        """Store these with the next write, ahead of its own records."""
        self._deferred.extend(records)

    def overdue(self, seconds: float) -> bool:
        """Whether a commit of that age is not yet in the store."""
        return False

    def flush(self, older_than: float = 0) -> None:
        """Return once the commits of that age are in the store. Here, each is at once."""

    def attempt(self, request: Callable[[], T]) -> T:
        return request() if self._env.replay_only else self._until_answered(request, give_up=self._env.stopping)

    def persist(self, write: Callable[[], T]) -> T:
        if self._env.replay_only:
            raise Fenced
        # Not even for a shutdown: a result that is dropped here would mean a repeated step.
        return self._until_answered(write, give_up=lambda: False)

    def owns_run(self) -> bool:
        # An emptied coordinator knows no owner until it is rebuilt.
        return super().owns_run() or (self.attempt(lambda: rebuild.ready(self.deployment)).ready and super().owns_run())

    def read_inbox_to_end(self) -> None:
        """Read the inbox to its end, beyond what the coordinator has heard of."""
        inbox = inbox_of(self.deployment.store, self.row.run)
        last = len(self.messages)
        while self.attempt(functools.partial(inbox.find, last + 1)):
            last += 1
        self.read_inbox(last)

    def close_wait(self, step: str, read: int) -> None:
        """Tell senders that the wait is over, unless a message has come since the first `read` were looked at."""
        closed = InboxMessage(type="closed", write=secrets.token_hex(8), at=self.deployment.now(), name=step)
        self.attempt(lambda: inbox_of(self.deployment.store, self.row.run).write(read + 1, closed))
        self.read_inbox(read + 1)

    def may_call_once(self, step: str, name: str) -> bool:
        """False if another run of the family has called this `once` step, and no operator has asked for a rerun."""
        # One claim at a time, so that a run and its fork cannot each win some of a set of parallel calls.
        with self._claiming_once:
            history = self.history
            calls = history.calls.setdefault(name, set())
            # A step that has an intent and is called again has either failed an attempt or been given a rerun.
            if step in calls:
                return True
            calls.add(step)
            won = name not in history.asked and self.attempt(
                lambda: once_claims.claim(self.deployment, self.start, name, len(calls))
            )
            if not won:
                history.asked.add(name)
            return won

    def note(self, **fields: object) -> None:
        """Show something in `status`, if the coordinator is there to take it."""

        def if_ours(row: RunRow) -> RunRow | None:
            return transitions.changed(row, **fields) if row.token == self.row.token else None

        with suppress(Unavailable):
            rows.update(self.deployment, self.row.id, if_ours)

    def _take_pending(self) -> list[Record]:
        # In this order, so that a record is never written without those that were deferred before it.
        batch = super()._take_pending()
        return self._take_deferred() + batch

    def _take_deferred(self) -> list[Record]:
        deferred = self._deferred[:]
        del self._deferred[: len(deferred)]
        return deferred

    def _still_meant(self, permit: int) -> bool:
        """It is an exception to the pauses that stood when it was given, and to no later one."""
        snapshot = self.attempt(lambda: rebuild.ready(self.deployment))
        holds = CONTROL_LOG.cached(snapshot).state.holds_on(self.row.lane)
        paused_since = any(mail.type in ("pause", "resume", "retry", "resolve") for mail in self.messages[permit:])
        held_since = any(max(hold.at, hold.again_at) > self.messages[permit - 1].at for hold in holds)
        return bool(holds or self.paused) and not paused_since and not held_since

    def _until_answered(self, request: Callable[[], T], give_up: Callable[[], bool]) -> T:
        said, failures = "", 0
        while True:
            try:
                answer = request()
            except Unavailable as outage:
                failures += 1
                if failures > 2 and give_up():
                    raise
                if str(outage) != said:
                    said = str(outage)
                    log.warning("Run %s waits, and loses nothing. %s", self.row.id, said)
                    self.note(reason=said)
                time.sleep(min(_LONGEST_BACKOFF, 0.05 * 2 ** min(failures, 10)) * random.uniform(0.5, 1))
            else:
                if said:
                    self.note(reason="")
                return answer

    def _freeing_records(self) -> list[Record]:
        """What operators' retries and resolutions, posted since the run stopped, add to its journal."""
        rest = self.history.parked_or_ended
        stuck = rest if rest and rest.state in ("failed", "blocked") else None
        records: dict[str, Record] = {}
        for number, mail in enumerate(self.messages, 1):
            if stuck and mail.type == "retry" and number > stuck.mail and number not in self.history.consumed:
                records["retry"] = self._retried(number, self._failures_from(stuck.failed_steps), mail)
            elif self.history.resolves(number, mail):
                records.setdefault(mail.name, self._resolved(number, mail))
        return list(records.values())

    def _failures_from(self, culprits: list[str]) -> list[str]:
        """A failure that the agent handled before the fatal one stands, so the replay takes the same branch."""
        failed = [step for step, checkpoint in self.history.checkpoints.items() if checkpoint.failure]
        return failed[min((failed.index(step) for step in culprits if step in failed), default=len(failed)) :]

    def _retried(self, number: int, forget: list[str], mail: InboxMessage) -> Retried:
        return Retried(type="retried", at=mail.at, mail=number, forget=forget, keep_checkpoints=mail.keep_checkpoints)

    def _resolved(self, number: int, mail: InboxMessage) -> Record:
        if mail.value is None:
            return self._retried(number, [mail.name], mail)
        intent = self.history.intents[mail.name]
        return Checkpoint(
            type="step",
            at=mail.at,
            step=intent.step,
            name=intent.name,
            position=intent.position,
            value=mail.value,
            mail=number,
            by=mail.by,
        )
