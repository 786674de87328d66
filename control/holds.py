"""Pausing and resuming lanes: a record in the store, then the gate, then the broadcast."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection, Sequence

from layby.broker_config.coordinator import ALL_LANES, Pulse
from layby.checkpoints.names import check_name, unknown
from layby.control.catalog import CATALOG
from layby.control.control_log import CONTROL_LOG, Control, Event, Hold, with_hold
from layby.control.deployment import Deployment
from layby.control.mail import whoami
from layby.control.rebuild import check_store
from layby.control.state_log import Head
from layby.errors import BadInput, PauseUnconfirmed, Unavailable

DEFAULT_HOLD = "default"
_TICKETS_KEPT = 50
_MAX_REASON = 2000


def pause(
    deployment: Deployment,
    lanes: Sequence[str],
    *,
    hold: str = DEFAULT_HOLD,
    reason: str = "",
    by: str = "",
    create: bool = False,
    ticket: str = "",
) -> None:
    """Once this returns, no step is admitted on these lanes."""
    check_name("hold name", hold)
    if len(reason) > _MAX_REASON:
        raise BadInput(f"The reason has {len(reason)} characters, and the limit is {_MAX_REASON}.")
    reason = reason.encode(errors="replace").decode()
    change = _Change(deployment, lanes, ticket)
    if not create:
        change.require_known_lanes("To hold a lane before it exists, add --create.")
    event = Event(at=deployment.now(), by=by or whoami(), action="pause", lanes=list(lanes), hold=hold, reason=reason)

    def add(holds: list[Hold]) -> list[Hold]:
        for lane in lanes:
            holds = with_hold(holds, Hold(lane=lane, name=hold, by=event.by, reason=reason, at=event.at))
        return holds

    change.commit(
        event, add, "The pause is stored but unconfirmed: it binds each worker from its next read of the store."
    )


def resume(
    deployment: Deployment,
    lanes: Sequence[str],
    *,
    hold: str = DEFAULT_HOLD,
    by: str = "",
    also_known: Collection[str] = (),
    ticket: str = "",
) -> None:
    check_name("hold name", hold)
    change = _Change(deployment, lanes, ticket)
    change.require_known_lanes(also_known=also_known)
    event = Event(at=deployment.now(), by=by or whoami(), action="resume", lanes=list(lanes), hold=hold)

    def remove(holds: list[Hold]) -> list[Hold]:
        return [kept for kept in holds if kept.name != hold or not {kept.lane, ALL_LANES} & set(lanes)]

    change.commit(event, remove, "The resume is stored but unconfirmed: it takes effect when a worker reads the store.")


def catch_up_after_outage(deployment: Deployment, *, force: bool = False) -> None:
    """A pause may have been stored while the coordinator was away. Read the log before trusting the gate."""
    failures = deployment.coordinator.failures
    if force or failures != deployment.control_read_at:
        pulse = deployment.pulse()
        check_store(deployment, pulse)
        CONTROL_LOG.sync(deployment, pulse)
        deployment.control_read_at = failures


class _Change:
    """One change to the holds. It needs only the store, so that it works while the coordinator is away."""

    def __init__(self, deployment: Deployment, lanes: Sequence[str], ticket: str) -> None:
        self._lanes = [check_name("lane name", lane) for lane in lanes if lane != ALL_LANES]
        self._deployment = deployment
        self._ticket = ticket
        self._pulse: Pulse | None = None
        self._outage: Unavailable | None = None
        try:
            self._pulse = deployment.pulse()
        except Unavailable as outage:
            self._outage = outage
        else:
            check_store(deployment, self._pulse)
        self._head = CONTROL_LOG.latest(deployment, self._pulse)

    def require_known_lanes(self, way_out: str = "", also_known: Collection[str] = ()) -> None:
        known = {*also_known, *self._head.state.clocks, *CATALOG.cached(self._pulse).state.lanes} - {ALL_LANES}
        if not known.issuperset(self._lanes):
            known.update(CATALOG.latest(self._deployment, self._pulse).state.lanes)
        if self._outage and not known:
            raise self._outage
        for lane in self._lanes:
            if lane not in known:
                raise unknown("lane", lane, known, way_out)

    def commit(self, event: Event, edit: Callable[[list[Hold]], list[Hold]], unconfirmed: str) -> None:
        def decide(head: Head[Control]) -> Control | None:
            control, holds = head.state, edit(head.state.holds)
            # A broadcast is recorded even if it changes nothing, or a slow worker could apply it later.
            if self._ticket in control.tickets or (holds == control.holds and not self._ticket):
                return None
            tickets = [*control.tickets, self._ticket][-_TICKETS_KEPT:] if self._ticket else control.tickets
            signed = {"event": event, "write": secrets.token_hex(8), "previous": head.digest, "tickets": tickets}
            return control.with_holds(holds, event.at).model_copy(update=signed)

        # The store comes first: if we die here, upkeep still finds the record and sets the gate.
        head = CONTROL_LOG.append(self._deployment, self._head, decide)
        try:
            CONTROL_LOG.publish(self._deployment, self._pulse or self._deployment.pulse(), head)
        except Unavailable as outage:
            raise PauseUnconfirmed(f"{unconfirmed} {outage}") from None
        finally:
            self._deployment.hints.wake_all(head.number, head.state.held_lanes())
