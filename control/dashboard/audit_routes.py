"""The API for the audit trail."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from layby.control.dashboard.requests import Deployed
from layby.control.log import audit
from layby.control.log.audit import AuditEvent, Verification

router = APIRouter(tags=["Audit"])


class AuditPage(BaseModel):
    events: list[AuditEvent]
    next: int | None = Field(description="Pass it as `before` for the next page. Null on the last.")


@router.get("/audit")
def list_actions(
    deployment: Deployed,
    lane: str = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[int | None, Query(ge=1, description="`next` of the page before.")] = None,
) -> AuditPage:
    """Who did what and why, newest first."""
    events: list[AuditEvent] = []
    for event in audit.events(deployment, lane or None, before):
        # The events of one record share a number, which is also the cursor, so a page must include all of them.
        if len(events) >= limit and event.number != events[-1].number:
            return AuditPage(events=events, next=events[-1].number)
        events.append(event)
    return AuditPage(events=events, next=None)


@router.get("/audit/verify")
def verify_trail(deployment: Deployed) -> Verification:
    """Check the chain of digests. The trail is whole if `problems` is empty."""
    return audit.verify(deployment)
