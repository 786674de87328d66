"""What the page polls. It is shaped for the page, so it is no part of the API."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel

from layby.control.dashboard.questions import Inbox, Listing, Question
from layby.control.dashboard.requests import Deployed, NamedRun
from layby.control.log.catalog import CATALOG
from layby.control.runs import lookup, timeline
from layby.control.runs import report as run_reports
from layby.control.runs.report import RunReport
from layby.control.runs.timeline import Moment
from layby.control.status.fleet import Status, status
from layby.control.telemetry import meters
from layby.errors import Damaged

router = APIRouter(prefix="/page", include_in_schema=False)

_LISTED = 25


class Overview(BaseModel):
    now: float
    status: Status
    throughput: list[tuple[float, dict[str, float]]]
    agents: list[str]
    approvals: int
    more_approvals: bool
    namespace: str
    signed_in_as: str


class RunView(BaseModel):
    run: RunReport
    version: str
    """Unless it is empty, the view stays the same for as long as this does."""
    own_pause: bool = False
    questions: list[Question]
    timeline: list[Moment]
    earlier: int
    problem: str = ""


@router.get("/overview")
def overview(deployment: Deployed, request: Request, chart: bool = False) -> Overview:
    report, approvals = status(deployment), len(_inbox(request).waiting(_LISTED + 1))
    snapshot = deployment.snapshot()
    return Overview(
        now=snapshot.now,
        status=report,
        throughput=meters.throughput(deployment.coordinator) if chart else [],
        agents=sorted({agent.name for agent in CATALOG.cached(snapshot).state.agents}),
        approvals=min(approvals, _LISTED),
        more_approvals=approvals > _LISTED,
        namespace=deployment.settings.namespace,
        signed_in_as=request.app.state.sessions.name_in(request),
    )


@router.get("/inbox")
def inbox(request: Request, most: Annotated[int, Query(ge=1, le=250)] = _LISTED) -> Listing:
    return _inbox(request).listing(most)


@router.get("/runs/{run}")
def run_view(
    row: NamedRun, deployment: Deployed, request: Request, most: Annotated[int, Query(ge=1)] = 200, known: str = ""
) -> RunView:
    # An owner adds to the journal without changing the entry.
    version = "" if row.owner else row.revision
    if version and version == known:
        raise HTTPException(304)
    try:
        # The timeline has these values, in a form that is cut short.
        report = run_reports.report(deployment, row).model_copy(
            update={"steps": [], "open_steps": [], "input": None, "result": None}
        )
        moments = timeline.of(deployment, row)
    except Damaged as problem:
        report = RunReport(**dict(lookup.brief(row)))
        questions = _inbox(request).questions(row)
        return RunView(run=report, version="", questions=questions, timeline=[], earlier=0, problem=str(problem))
    return RunView(
        run=report,
        version=version,
        own_pause=row.paused_alone,
        questions=_inbox(request).questions(row),
        timeline=moments[-most:],
        earlier=max(0, len(moments) - most),
    )


def _inbox(request: Request) -> Inbox:
    found: Inbox = request.app.state.inbox
    return found
