"""One lease: an outside resource that expires, and the handle through which steps get it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from layby.checkpoints.format.records import LeaseState, Record
from layby.checkpoints.names import quoted
from layby.checkpoints.values.codec import Codec
from layby.control.ownership.owned_run import Fenced
from layby.errors import Damaged, LaybyError, Unavailable, Unstorable
from layby.workers import halts
from layby.workers.concurrency.event_loop import call_blocking, in_thread, on_loop_thread
from layby.workers.engine.execution import Execution
from layby.workers.identity.canonical import Named

T = TypeVar("T")

_NOTHING: Any = object()
_LOOP_PATIENCE = 2.0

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


class Lease(Named, Generic[T]):
    """A handle to an outside resource. Pass it to steps, and call `get()` there."""

    def __init__(self, holder: LeaseHolder) -> None:
        self.name = holder.name
        self._holder = holder

    def get(self) -> T:
        """A value that is good now: checked, and renewed or acquired again if it had to be."""
        return self._holder.get()  # type: ignore[no-any-return]

    async def aget(self) -> T:
        """`get` for async code. It does not hold up the event loop."""
        return await in_thread(self.get)

    def __repr__(self) -> str:
        return f"Lease({self.name!r})"


class LeaseHolder:
    """Its methods block, and may be called from any thread."""

    def __init__(self, execution: Execution, name: str, terms: Terms) -> None:
        self.name = name
        self.terms = terms
        self._execution = execution
        self._value = _NOTHING
        self._expires_at = 0.0
        self._renew_at = 0.0
        self._over = False
        self._lock = threading.RLock()
        state = execution.history.leases.get(name)
        self.inherited = state is not None
        """It is from an earlier execution, and has not been checked in this one."""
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
        if self.inherited and self.held and (execution.env.replay_only or not execution.caught_up):
            # The agent is replaying. It gets what it had then; the check comes before the first new step.
            return self._value
        if execution.env.replay_only:
            raise execution.stop(halts.HELD)
        # The loop must not wait for ever on a thread that is waiting for the loop.
        if not self._lock.acquire(timeout=_LOOP_PATIENCE if on_loop_thread() else -1):
            if self.held and execution.now() < self._expires_at:
                return self._value
            raise LaybyError(f"The lease {quoted(self.name)} is being replaced. In async code, await its aget().")
        try:
            return self.make_good()
        except (Fenced, Unavailable, Damaged) as problem:
            raise execution.stop(execution.halt_for(problem)) from None
        finally:
            self._lock.release()

    def make_good(self) -> Any:
        execution, terms = self._execution, self.terms
        with self._lock:
            if self._over:
                raise halts.Unwind
            flaw = self._flaw()
            # An operator's retry is the permission to replace a lease that blocks.
            # One that we released ourselves, for a park or a failure, needs none.
            allowed = terms.reacquire or (self.inherited and (execution.retry is not None or not self.held))
            if flaw and not allowed:
                problem = f"The lease {quoted(self.name)} {flaw}."
                raise execution.stop(halts.blocked(execution.run_id, problem, "To acquire it again, run:"))
            if flaw:
                self._replace()
            elif terms.renew and execution.now() >= self._renew_at:
                self.renew()
            self.inherited = False
            return self._value

    def acquire(self, *also: Callable[[], Record]) -> None:
        """Take the resource unless we have it, and store that in one write with the other records."""
        with self._lock:
            if self.held or self.inherited:
                self._execution.run.append(*(make() for make in also))
            else:
                self._keep(self._execution.now(), self._call_acquire(), *also)

    def renew(self) -> None:
        if not self._lock.acquire(blocking=False):
            return
        try:
            asked = self._execution.now()
            if self.terms.renew and self.held and not self._over:
                if self._succeeds("renew", self.terms.renew, lambda answer: answer is not False):
                    self._keep(asked, self._value)
                else:
                    self._renew_at = asked + max(0.25, (self._expires_at - asked) / 4)
        finally:
            self._lock.release()

    def close(self, *, release: bool) -> list[Record]:
        """End our use of the lease. Returns the record of its release, if it was released."""
        with self._lock:
            self._over = True
            if not release or not self.held:
                return []
            self._let_go()
            return [self._state(released=True)]

    def _flaw(self) -> str:
        if not self.held:
            return "was released"
        if self._execution.now() >= self._expires_at:
            return "has expired"
        return "failed its check" if self.terms.check and not self._succeeds("check", self.terms.check, bool) else ""

    def _replace(self) -> None:
        execution = self._execution
        if self.held:
            self._let_go()
        asked = execution.now()
        try:
            value = self._call_acquire()
        except AcquireFailed as failed:
            problem = f"The lease {quoted(self.name)} could not be acquired again: {type(failed.error).__name__}."
            raise execution.stop(halts.blocked(execution.run_id, problem, "Mend the cause, then run:")) from None
        self._keep(asked, value)

    def _call_acquire(self) -> Any:
        self._execution.run.flush()
        try:
            return call_blocking(self.terms.acquire)
        except Exception as error:
            raise AcquireFailed(error) from None

    def _keep(self, asked: float, value: Any, *also: Callable[[], Record]) -> None:
        execution, terms, stored = self._execution, self.terms, None
        self._value = value
        if terms.codec:
            try:
                text, self._value = terms.codec.encode(value)
            except Unstorable as problem:
                self._let_go()
                message = f"The lease {quoted(self.name)} cannot be kept: {problem}. Return an id, or set secret=True."
                raise execution.fail(message, "Unstorable") from None
            stored = execution.keyring.pack(text)
        # From before the call, since the resource's own clock may have started at any point in it.
        self._expires_at, self._renew_at = asked + terms.ttl, asked + terms.ttl / 2
        execution.run.append(self._state(value=stored), *(make() for make in also))
        if soonest := next(iter(execution.history.held_leases()), None):
            execution.run.note(lease_name=soonest.name, lease_at=soonest.expires_at)

    def _let_go(self) -> None:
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
            # The type only: the message could hold the lease's value.
            run_id = self._execution.run_id
            log.warning("Run %s could not %s the lease %s: %s.", run_id, verb, quoted(self.name), type(error).__name__)
            return False


class AcquireFailed(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error
