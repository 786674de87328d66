"""Points in time, as people type them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from layby.checkpoints.names import quoted
from layby.errors import BadInput

_TYPED = re.compile(
    r"(?:(?P<day>\d{4}-\d\d-\d\d|today|tomorrow)(?:t|\s+at\s+|\s*))?"
    r"(?:(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?)?\s*(?P<half>[ap]m)?)?"
    r"\s*(?P<zone>z|utc|gmt|(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?|[a-z_]+(?:/[a-z_+\-\d]+)+)?",
    re.IGNORECASE,
)


def parse_time(text: str, now: datetime | None = None) -> datetime:
    """Without a zone it is in this host's. A time of day alone is the next such time."""
    typed, now = text.strip(), now or datetime.now(UTC)
    with suppress(ValueError, OverflowError, OSError, ZoneInfoNotFoundError):
        if (found := _TYPED.fullmatch(typed)) and _is_clear(found):
            return _from_parts(found, now)
        if typed.endswith(" GMT"):
            # As in a Retry-After header.
            return parsedate_to_datetime(typed)
        if re.match(r"\d{8}T", typed):
            return datetime.fromisoformat(typed).astimezone()
    raise BadInput(
        f"{quoted(text)} is not a time. Write it like 18:30, 6pm, tomorrow 09:00, 2030-01-31 18:30, "
        "2030-01-31T18:30:00Z or 18:30 Europe/Paris. For a length of time, use --for."
    )


def _is_clear(found: re.Match[str]) -> bool:
    if found["half"]:
        return 1 <= int(found["hour"] or 0) <= 12
    # A bare 18 could as well be a length of time.
    return bool(found["minute"] if found["hour"] else found["day"])


def _from_parts(found: re.Match[str], now: datetime) -> datetime:
    zone, hour = _zone(found["zone"]), int(found["hour"] or 0)
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "pm")
    clock = time(hour, int(found["minute"] or 0), int(found["second"] or 0))
    fraction = timedelta(seconds=float((found["fraction"] or "0").replace(",", ".")))

    def on(day: date) -> datetime:
        return datetime.combine(day, clock, zone).astimezone(zone) + fraction

    today, day = now.astimezone(zone).date(), (found["day"] or "").lower()
    if day == "tomorrow" or (not day and on(today) <= now):
        return on(today + timedelta(days=1))
    return on(date.fromisoformat(day) if day[:1].isdigit() else today)


def _zone(name: str | None) -> tzinfo | None:
    if name is None:
        return None
    if "/" in name:
        return ZoneInfo(name)
    if offset := re.search(r"([+-])(\d\d?):?(\d\d)?$", name):
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-length if offset[1] == "-" else length)
    return UTC
