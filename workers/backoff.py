"""How long to wait before a step's next attempt. Pure, apart from the jitter."""

from __future__ import annotations

import math
import random
from contextlib import suppress
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from layby.control.durations import seconds
from layby.workers.steps import Retry

_LONGEST_DOUBLING = 300.0
_LONGEST_ASKED = 7 * 86400.0


def delay_after(error: BaseException, attempt: int, retry: Retry | None, now: float) -> float | None:
    """None if the step is not tried again."""
    if retry is None or attempt >= retry.attempts or not isinstance(error, retry.on):
        return None
    first = seconds(retry.backoff, "Retry's backoff")
    doubled = min(first * 2.0 ** min(attempt - 1, 60), max(first, _LONGEST_DOUBLING))
    asked = _retry_after(error, now)
    # Jitter only adds, so that a server is never asked again sooner than it said.
    return max(doubled * random.uniform(1, 1.25), asked + min(1, asked / 10) * random.random())


def _retry_after(error: BaseException, now: float) -> float:
    """From the error itself or its HTTP response, as httpx, requests, aiohttp, urllib and the model SDKs have it."""
    with suppress(Exception):
        headers: Any = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None)
        said = {str(name).lower(): value for name, value in (headers or {}).items()}
        if "retry-after-ms" in said:
            length = float(said["retry-after-ms"]) / 1000
        else:
            length = _as_seconds(said.get("retry-after") or getattr(error, "retry_after", 0), now)
        return 0 if math.isnan(length) else min(max(length, 0), _LONGEST_ASKED)
    return 0


def _as_seconds(value: Any, now: float) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    with suppress(ValueError):
        return float(value)
    moment = parsedate_to_datetime(value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
