"""Agents with typed arguments and results, and agents whose output or errors are awkward for the command line."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum
from typing import Annotated, Any

from pydantic import BaseModel, Field, field_validator

from layby import AsyncContext, Context, Layby
from tests.support.ledger import Ledger

app = Layby()


class Grade(Enum):
    good = "good"
    poor = "poor"


class Document(BaseModel):
    url: str
    page_count: Annotated[int, Field(alias="pageCount", ge=1)] = 1

    @field_validator("url")
    @classmethod
    def is_secure(cls, url: str) -> str:
        if not url.startswith("https://"):
            raise ValueError("must start with https://")
        return url


@dataclass
class Verdict:
    document: Document
    due: datetime
    seal: bytes
    grade: Grade


def judge(document: Document, due: datetime, seal: bytes, grade: Grade) -> Verdict:
    with Ledger().step("judge"):
        return Verdict(document, due + timedelta(days=document.page_count), seal[::-1], Grade[grade.name])


@app.agent(lane="review")
def review(
    ctx: Context, document: Document, due: datetime, seal: bytes = b"\xff\x00", *, grade: Grade = Grade.good
) -> Verdict:
    return ctx.step("judge", judge, document, due, seal, grade)


@app.agent(lane="review")
async def scale(ctx: AsyncContext, size: float, /, factors: tuple[int, ...] = (2,)) -> tuple[float, ...]:
    return tuple([await ctx.step("multiply", float.__mul__, size, factor) for factor in factors])


def repeat(text: str) -> str:
    ledger = Ledger()
    with ledger.step("repeat"):
        ledger.barrier(text[:20].encode().hex())
        if ledger.is_held("broken"):
            raise RuntimeError(text)
    return text


@app.agent(lane="ingest")
def echo(ctx: Context, text: str, step: str = "repeat") -> str:
    return ctx.step(step, repeat, text)


@app.agent(lane="ingest")
def unstorable(ctx: Context) -> Any:
    return ctx.step("make a lock", threading.Lock)
