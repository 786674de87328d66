"""Keeps the value of one lease valid, by calling the user's functions to acquire, check, renew and release it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from layby.checkpoints.format.records import LeaseState, Record
from layby.checkpoints.names import quoted
from layby.checkpoints.values.codec import Codec
from layby.control.ownership.owned_run import Fenced
from layby.errors import Damaged, LaybyError, Unavailable, Unstorable
from layby.workers import halts
from layby.workers.concurrency.event_loop import call_blocking, on_loop_thread
from layby.workers.engine.execution import Execution

_NOTHING: Any = object()
_LONGEST_WAIT_ON_LOOP = 2.0

log = logging.getLogger("layby")


@dataclass(frozen=True)
class Terms:
    acquire: Callable[[], Any]
    ttl: float
    check: Callable[[Any], Any] | None
    renew: Callable[[Any], Any] | None
    release: Callable[[Any], Any] | None
    reacquire: bool
    codec: Codec | None
    """None for a secret, which is never stored."""


class LeaseHolder:
    """The methods block, and may be called from any thread."""

    def __init__(self, execution: Execution, name: str, terms: Terms) -> None:
        self.name = name
        self.terms = terms
        self._execution = execution
        self._value = _NOTHING
        self._expires_at = 0.0
        self._renew_at = 0.0
        self._closed = False
        self._lock = threading.RLock()
        state = execution.history.leases.get(name)
        self.inherited = state is not None
        """True if an earlier execution acquired the lease, and this one has not checked it yet."""
        if state and state.value and not state.released and terms.codec:
            self._value = terms.codec.decode(execution.keyring.unpack(state.value), f"the lease {quoted(name)}")
            self._expires_at = state.expires_at

    @property
    def held(self) -> bool:
        return self._value is not _NOTHING

    @property
    def renewal_due(self) -> bool:
        fresh = self.held and not self.inherited and self._renew_at <= self._execution.now() < self._expires_at
        return bool(self.terms.renew) and fresh

    def get(self) -> Any:
        execution = self._execution
        if execution.in_child_process and self.held:
            # Only the worker may check, renew or replace it.
            return self._value
        if execution.in_child_process:
            raise LaybyError(f"A forked process cannot acquire the lease {quoted(self.name)}. Get it before the fork.")
        if self.inherited and self.held and (execution.env.replay_only or not execution.replay.caught_up):
            # A replay gets the recorded value. The lease is checked before the first new step.
            return self._value
        if execution.env.replay_only:
            raise execution.stop(halts.HELD)
        # The thread that holds the lock may be waiting for the event loop, so the loop must not wait for ever.
        if not self._lock.acquire(timeout=_LONGEST_WAIT_ON_LOOP if on_loop_thread() else -1):
            if self.held and execution.now() < self._expires_at:
                return self._value
            raise LaybyError(f"The lease {quoted(self.name)} is being replaced. In async code, await its aget().")
        try:
            return self.ensure_valid()
        except (Fenced, Unavailable, Damaged) as problem:
            raise execution.stop(execution.halt_for(problem)) from None
        finally:
            self._lock.release()

    def ensure_valid(self) -> Any:
        execution, terms = self._execution, self.terms
        with self._lock:
            if self._closed:
                raise halts.Unwind
            defect = self._problem()
            # A lease with on_expiry="block" is replaced only after an operator has retried the run.
            # The exception is one that the worker itself released when the run parked or failed.
            allowed = terms.reacquire or (self.inherited and (execution.retry is not None or not self.held))
            if defect and not allowed:
                problem = f"The lease {quoted(self.name)} {defect}."
                raise execution.stop(halts.blocked(execution.run_id, problem, "To acquire it again, run:"))
            if defect:
                self._replace()
            elif terms.renew and execution.now() >= self._renew_at:
                self.renew()
            self.inherited = False
            return self._value

    def acquire(self, *also: Callable[[], Record]) -> None:
        """Acquire the resource unless we have it, and store its state in one write with the records from `also`."""
        with self._lock:
            if self.held or self.inherited:
                self._execution.run.append(*(make() for make in also))
            else:
                self._store(self._execution.now(), self._call_acquire(), *also)

    def renew(self) -> None:
        if not self._lock.acquire(blocking=False):
            return
        try:
            asked = self._execution.now()
            if self.terms.renew and self.held and not self._closed:
                if self._succeeds("renew", self.terms.renew, lambda answer: answer is not False):
                    self._store(asked, self._value)
                else:
                    self._renew_at = asked + max(0.25, (self._expires_at - asked) / 4)
        finally:
            self._lock.release()

    def close(self, *, release: bool) -> list[Record]:
        """End our use of the lease. Returns the record of its release, if it was released."""
        with self._lock:
            self._closed = True
            if not release or not self.held:
                return []
            self._release()
            return [self._state(released=True)]

    def _problem(self) -> str:
        if not self.held:
            return "was released"
        if self._execution.now() >= self._expires_at:
            return "has expired"
        return "failed its check" if self.terms.check and not self._succeeds("check", self.terms.check, bool) else ""

    def _replace(self) -> None:
        execution = self._execution
        if self.held:
            self._release()
        asked = execution.now()
        try:
            value = self._call_acquire()
        except AcquireFailed as failed:
            problem = f"The lease {quoted(self.name)} could not be acquired again: {type(failed.error).__name__}."
            raise execution.stop(halts.blocked(execution.run_id, problem, "Mend the cause, then run:")) from None
        self._store(asked, value)

    def _call_acquire(self) -> Any:
        self._execution.run.flush()
        try:
            return call_blocking(self.terms.acquire)
        except Exception as error:
            raise AcquireFailed(error) from None

    def _store(self, asked: float, value: Any, *also: Callable[[], Record]) -> None:
        execution, terms, stored = self._execution, self.terms, None
        self._value = value
        if terms.codec:
            try:
                text, self._value = terms.codec.encode(value)
            except Unstorable as problem:
                self._release()
                message = f"The lease {quoted(self.name)} cannot be kept: {problem}. Return an id, or set secret=True."
                raise execution.fail(message, "Unstorable") from None
            stored = execution.keyring.pack(text)
        # Count from before the call, because the resource's own clock may have started at any point during it.
        self._expires_at, self._renew_at = asked + terms.ttl, asked + terms.ttl / 2
        execution.run.append(self._state(value=stored), *(make() for make in also))
        if soonest := next(iter(execution.history.held_leases()), None):
            execution.run.show_in_status(lease_name=soonest.name, lease_at=soonest.expires_at)

    def _release(self) -> None:
        if self.terms.release:
            self._succeeds("release", self.terms.release, bool)
        self._value = _NOTHING

    def _state(self, **fields: Any) -> LeaseState:
        now, secret = self._execution.now(), self.terms.codec is None
        return LeaseState(type="lease", at=now, name=self.name, expires_at=self._expires_at, secret=secret, **fields)

    def _succeeds(self, verb: str, function: Callable[[Any], Any], judge: Callable[[Any], bool]) -> bool:
        try:
            return judge(call_blocking(function, self._value))
        except Exception as error:
            # Log only the type, because the message could contain the lease's value.
            run_id = self._execution.run_id
            log.warning("Run %s could not %s the lease %s: %s.", run_id, verb, quoted(self.name), type(error).__name__)
            return False


class AcquireFailed(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error
