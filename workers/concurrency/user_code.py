"""Every call of a user's function goes through here, on the thread that runs it."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from layby.workers.concurrency import django_connections

T = TypeVar("T")


def call(function: Callable[[], T]) -> T:
    # In this order, so that a forked child exits before it can close a connection that it shares with the worker.
    with django_connections.closing(), _ending_forked_children():
        return function()


async def awaited(awaitable: Awaitable[T]) -> T:
    with django_connections.own_query_thread(), _ending_forked_children():
        return await awaitable


@contextmanager
def _ending_forked_children() -> Iterator[None]:
    """If the user's function forks, make the child exit when it leaves the function, or it would act as the worker."""
    worker = os.getpid()
    try:
        yield
    except BaseException as error:
        if os.getpid() != worker:
            _exit_as_a_script(error)
        raise
    if os.getpid() != worker:
        _exit_as_a_script(SystemExit())


def _exit_as_a_script(error: BaseException) -> None:
    """Exit as Python would at the end of a script, but skip the exit hooks, which belong to the worker."""
    code = 1
    try:
        if not isinstance(error, SystemExit):
            sys.stderr.write("".join(traceback.format_exception(error)))
        elif isinstance(error.code, int | None):
            code = (error.code or 0) % 256
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
