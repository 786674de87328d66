"""Durations and times, as programs give them and as people type and read them."""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime, timedelta

from layby.checkpoints.names import quoted
from layby.errors import BadInput

Duration = float | timedelta

_LONGEST = 100 * 365 * 86400
_UNITS = {
    0.001: "ms msec millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS_IN = {word: length for length, words in _UNITS.items() for word in words.split()}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)[\s,]*")
# Months and years have no fixed length, so an M counts only after the T.
_ISO = re.compile(rf"p((?:{_NUMBER}[wd])*)(?:t((?:{_NUMBER}[hms])+))?")


def seconds(duration: Duration, what: str) -> float:
    length = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(length, bool) or not isinstance(length, int | float) or not 0 <= length <= _LONGEST:
        raise BadInput(f"{what} must be seconds or a timedelta, from 0 to 100 years, not {quoted(duration)}.")
    return float(length)


def seconds_or_none(duration: Duration | None, what: str) -> float | None:
    return None if duration is None else seconds(duration, what)


def parse_duration(text: str) -> float:
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    elif iso := _ISO.fullmatch(typed):
        typed = iso[1] + (iso[2] or "")
    parts = _PART.findall(typed)
    if not parts or _PART.sub("", typed) or any(unit not in _SECONDS_IN for _, unit in parts):
        raise BadInput(f"{quoted(text)} is not a duration. Write it like 90, 90s, 30m, 1h30m, 1.5h or PT30M.")
    return seconds(sum(float(count) * _SECONDS_IN[unit] for count, unit in parts), "A duration")


def as_time(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def rfc3339(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def timestamp(moment: datetime) -> float:
    """A time without a zone is in this host's."""
    if not isinstance(moment, datetime) or not 1971 < moment.year < 9000:
        raise BadInput(f"The time must be a datetime in the future, not {quoted(moment)}.")
    return moment.timestamp()


def spoken(length: float) -> str:
    """A length of time in its two largest units."""
    if length < 10:
        return f"{max(0, length):.1f}s"
    minutes, secs = divmod(math.floor(length), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    return f"{hours}h {minutes}m" if hours else f"{minutes}m {secs}s" if minutes else f"{secs}s"
