"""Agents that query through Django from every kind of thread, against a database that drops its connections."""

import asyncio
import os
import sqlite3
from pathlib import Path

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection, transaction
from django.db.backends.signals import connection_created

from layby import AsyncContext, Context, Layby
from tests.support import ledger

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(os.environ[ledger.VARIABLE]).parent / "site.db"}
settings.configure(DATABASES={"default": {**database, "CONN_MAX_AGE": None}})
django.setup()

app = Layby()
opened = []
connection_created.connect(lambda connection, **_: opened.append(connection.connection), weak=False)


def query(_: object = None) -> int:
    with connection.cursor() as cursor:
        return cursor.execute("SELECT 1").fetchone()[0]


def query_then_drop(_: object = None) -> int:
    answer = query()
    # As when the database restarts: the connection ends, and Django is not told.
    connection.connection.close()
    return answer


async def query_async(function, via) -> int:
    return await (sync_to_async(function)() if via == "sync_to_async" else asyncio.to_thread(function))


def is_open(raw):
    try:
        return raw.total_changes >= 0
    except sqlite3.ProgrammingError:
        return False


@app.agent(lane="site")
def blocking(ctx: Context, drop: bool) -> list[int]:
    function = query_then_drop if drop else query
    return [
        ctx.step("before the agent's query", function),
        function(),
        ctx.step("after the agent's query", function),
        function(),
        *ctx.map("parallel", function, range(3)),
        ctx.lease("lock", function, ttl=600, release=function).get(),
    ]


@app.agent(lane="site")
async def awaiting(ctx: AsyncContext, drop: bool) -> list[int]:
    function = query_then_drop if drop else query
    return [
        await query_async(function, "sync_to_async"),
        await ctx.step("blocking", function),
        await ctx.step("async", query_async, function, "sync_to_async"),
        await ctx.step("async", query_async, function, "to_thread"),
        *await ctx.map("parallel", function, range(3)),
        await (await ctx.lease("lock", function, ttl=600, release=function)).aget(),
    ]


@app.agent(lane="site")
def still_open(ctx: Context) -> list[int]:
    return [sum(map(is_open, opened)), len(opened)]


@app.agent(lane="site")
def reading(ctx: Context) -> list[int]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 UNION SELECT 2 UNION SELECT 3")
        read = [row[0] * ctx.step("query", query) for row in iter(cursor.fetchone, None)]
    with transaction.atomic():
        return [*read, ctx.step("in a transaction", query), query()]
