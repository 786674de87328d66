"""Every call of a user's function goes through here, on the thread that runs it."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from layby.workers import django_connections

T = TypeVar("T")


def call(function: Callable[[], T]) -> T:
    # In this order, so that a forked child exits before it can close a connection that it shares with the worker.
    return django_connections.call(lambda: _call(function))


async def awaited(awaitable: Awaitable[T]) -> T:
    return await django_connections.awaited(_awaited(awaitable))


def _call(function: Callable[[], T]) -> T:
    with _ending_forked_children():
        return function()


async def _awaited(awaitable: Awaitable[T]) -> T:
    with _ending_forked_children():
        return await awaitable


@contextmanager
def _ending_forked_children() -> Iterator[None]:
    """A child that the function forked exits when it leaves the function, so it never acts as the worker."""
    worker, code = os.getpid(), 1
    try:
        yield
        code = 0
    finally:
        if os.getpid() != worker:
            os._exit(code)
