"""Closes Django's connections around users' functions, as Celery does around tasks.

Django keeps one connection for each thread and database, and does not notice when the database drops it. This module
imports nothing of Django's, and does nothing unless the app has imported and configured Django.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_this_thread = threading.local()


@contextmanager
def closing() -> Iterator[None]:
    """Code in the block is given no connection that the database has dropped, and leaves none of its own open."""
    nested = getattr(_this_thread, "in_call", False)
    callers = []
    if "django.conf" in sys.modules:
        # The caller may still need its connection: a test may be in a transaction, or an agent may be reading a cursor.
        callers = [each for each in _open_connections() if nested or each.in_atomic_block]
        _close_all_but(callers)
    _this_thread.in_call = True
    try:
        yield
    finally:
        _this_thread.in_call = nested
        if "django.conf" in sys.modules:
            _close_all_but(callers)


@contextmanager
def own_query_thread() -> Iterator[None]:
    """Gives the block's async queries a thread of their own, as Django's ASGI handler does for a request.

    Otherwise `sync_to_async` sends those of all runs to one thread, whose connection is never closed.
    """
    asgiref = sys.modules.get("asgiref.sync")
    if asgiref is None or _handler() is None:
        yield
        return
    # Not `async with`: a nested ThreadSensitiveContext does nothing, so a step would share its agent's thread.
    context = asgiref.ThreadSensitiveContext()
    token = asgiref.SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        if thread := asgiref.SyncToAsync.context_to_thread_executor.pop(context, None):
            # This queues behind a query that a cancelled step has left running.
            thread.submit(_close_all_but, ())
            thread.shutdown(wait=False)
        # A coroutine that is garbage collected ends in another context, where the token is not valid.
        with suppress(ValueError):
            asgiref.SyncToAsync.thread_sensitive_context.reset(token)


class ClosingThreadPool(ThreadPoolExecutor):
    """Closes connections around each job, for code that users send to a thread, as with `asyncio.to_thread`."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if _handler() is None:
            return super().submit(function, *args, **kwargs)
        return super().submit(closing()(function), *args, **kwargs)


def _handler() -> Any:
    handler = getattr(sys.modules.get("django.db"), "connections", None)
    return handler if handler is not None and sys.modules["django.conf"].settings.configured else None


def _open_connections() -> list[Any]:
    handler: Any = _handler() or ()
    # The same as `all(initialized_only=True)`, which Django has only from 4.1 on.
    used = (handler[alias] for alias in handler if hasattr(handler._connections, alias))
    return [each for each in used if each.connection is not None]


def _close_all_but(callers: Collection[Any]) -> None:
    # Closing a dropped connection can raise, and that error must not replace the step's result.
    for connection in _open_connections():
        if connection not in callers or _was_dropped(connection):
            with suppress(Exception):
                connection.close()
    if caches := sys.modules.get("django.core.cache"):
        with suppress(Exception):
            caches.close_caches()


def _was_dropped(connection: Any) -> bool:
    # A new connection would not be in the transaction, so the caller must get the error.
    if connection.in_atomic_block or not connection.autocommit:
        return False
    try:
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT 1{connection.features.bare_select_suffix}")
    except Exception:
        return True
    return False
