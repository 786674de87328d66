"""The routes that the dashboard's page polls. They are not part of the public API."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel

from layby.control.dashboard.questions import Listing, Question, Questions
from layby.control.dashboard.requests import Deployed, NamedRun
from layby.control.log.catalog import CATALOG
from layby.control.runs import lookup, timeline
from layby.control.runs.report import RunReport, report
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
    """The page sends this back as `known`, and gets a 304 if the run is unchanged. "" if that cannot be told."""
    own_pause: bool = False
    questions: list[Question]
    timeline: list[Moment]
    earlier: int
    problem: str = ""


@router.get("/overview")
def overview(deployment: Deployed, request: Request, chart: bool = False) -> Overview:
    fleet, approvals = status(deployment), len(_questions(request).waiting(_LISTED + 1))
    snapshot = deployment.snapshot()
    return Overview(
        now=snapshot.now,
        status=fleet,
        throughput=meters.throughput(deployment.coordinator) if chart else [],
        agents=sorted({agent.name for agent in CATALOG.cached(snapshot).state.agents}),
        approvals=min(approvals, _LISTED),
        more_approvals=approvals > _LISTED,
        namespace=deployment.settings.namespace,
        signed_in_as=request.app.state.sessions.name_in(request),
    )


@router.get("/inbox")
def inbox(request: Request, most: Annotated[int, Query(ge=1, le=250)] = _LISTED) -> Listing:
    return _questions(request).listing(most)


@router.get("/runs/{run}")
def run_view(
    row: NamedRun, deployment: Deployed, request: Request, most: Annotated[int, Query(ge=1)] = 200, known: str = ""
) -> RunView:
    # While a run has an owner, its journal grows without any change to its row.
    version = "" if row.owner else row.revision
    if version and version == known:
        raise HTTPException(304)
    try:
        # Leave these values out, because the timeline has them in shortened form.
        run = report(deployment, row).model_copy(update={"steps": [], "open_steps": [], "input": None, "result": None})
        moments = timeline.of(deployment, row)
    except Damaged as problem:
        run = RunReport(**dict(lookup.brief(row)))
        questions = _questions(request).of(row)
        return RunView(run=run, version="", questions=questions, timeline=[], earlier=0, problem=str(problem))
    return RunView(
        run=run,
        version=version,
        own_pause=row.paused_alone,
        questions=_questions(request).of(row),
        timeline=moments[-most:],
        earlier=max(0, len(moments) - most),
    )


def _questions(request: Request) -> Questions:
    found: Questions = request.app.state.questions
    return found
