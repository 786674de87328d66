"""A run's leases: acquired like steps, checked after a resume, released when the run ends."""

from __future__ import annotations

import logging
from collections.abc import Coroutine
from typing import Any

from layby.checkpoints.format.records import Failure, Record
from layby.checkpoints.names import quoted
from layby.checkpoints.values.codec import codec_for
from layby.errors import Damaged, Unstorable
from layby.workers import halts
from layby.workers.engine.execution import Execution
from layby.workers.identity.call import Call
from layby.workers.operations.lease import AcquireFailed, Lease, LeaseHolder, Terms

log = logging.getLogger("layby")


class Leases:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._holders: dict[str, LeaseHolder] = {}

    def take(self, name: str, terms: Terms) -> Coroutine[Any, Any, Lease[Any]]:
        """The same name again gives the same lease."""
        execution = self._execution
        try:
            holder = self._holders.get(name) or self._holders.setdefault(name, LeaseHolder(execution, name, terms))
        except (Damaged, Unstorable) as problem:
            raise execution.stop(halts.blocked(execution.run_id, f"{str(problem).rstrip('.')}.")) from None
        return self._handle(execution.identify("lease", name), holder)

    async def verify_after_resume(self) -> None:
        execution = self._execution
        for holder in [holder for holder in list(self._holders.values()) if holder.inherited]:
            # Through the gate, because a check may acquire, and a paused lane starts nothing.
            await execution.admit()
            await execution.mode.io(self._verify, holder)

    def renewals_due(self) -> list[LeaseHolder]:
        return [holder for holder in list(self._holders.values()) if holder.renewal_due]

    def close(self, *, ending: bool) -> list[Record]:
        """Release the secret leases, and the others too if the run is ending. Newest first."""
        records: list[Record] = []
        for holder in reversed(list(self._holders.values())):
            records += holder.close(release=ending or holder.terms.codec is None)
        for lease in self._execution.history.held_leases() if ending else []:
            if lease.name not in self._holders:
                run_id, name = self._execution.run_id, quoted(lease.name)
                log.warning("Run %s ended without reaching its lease %s, which is left to expire.", run_id, name)
        return records

    def _verify(self, holder: LeaseHolder) -> None:
        # A parallel step may have got there first.
        if holder.inherited:
            holder.make_good()

    async def _handle(self, call: Call, holder: LeaseHolder) -> Lease[Any]:
        execution = self._execution

        async def acquire() -> None:
            await self.verify_after_resume()
            await execution.admit(call.id, call.name)
            try:
                await execution.mode.io(holder.acquire, lambda: execution.checkpoint(call, "lease"))
            except AcquireFailed as failed:
                await execution.store(
                    execution.checkpoint(call, "lease", failure=Failure.of(failed.error, execution.keyring))
                )
            finally:
                execution.gate.finished(call.id)

        await execution.outcome(call, codec_for(None), lambda: execution.work(acquire))
        return Lease(holder)
