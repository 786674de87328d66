"""The time zone and `fold` of a datetime or a time. JSON keeps only the offset."""

from __future__ import annotations

import importlib
from datetime import datetime, time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import TzInfo

from layby.errors import Unstorable

# JSON rounds an offset to minutes. Zones had offsets with seconds until 1972.
_ROUNDING = timedelta(minutes=1)


def describe(moment: datetime | time) -> dict[str, Any]:
    """The zone and fold, for `put_back`. The result is empty if the JSON already says everything."""
    found: dict[str, Any] = {"fold": 1} if moment.fold else {}
    if moment.tzinfo is not None and not isinstance(moment.tzinfo, TzInfo):
        found["zone"] = _zone(moment)
    return found


def put_back(moment: datetime | time, described: dict[str, Any]) -> datetime | time:
    moment = moment.replace(fold=described.get("fold", 0))
    if "zone" not in described:
        return moment
    library, name, *offset = described["zone"]
    zone = _load(library, name, *offset)
    if library == "pytz" and isinstance(moment, datetime) and moment.tzinfo:
        return moment.astimezone(zone)
    zoned = moment.replace(tzinfo=zone)
    if isinstance(moment, datetime) and not same_offset(moment, zoned):
        # This host has other rules for the zone. The instant matters more than the time on the clock.
        return moment.astimezone(zone) if moment.tzinfo else moment
    return zoned


def same_offset(one: datetime | time, other: datetime | time) -> bool:
    first, second = one.utcoffset(), other.utcoffset()
    return first is second if first is None or second is None else abs(first - second) < _ROUNDING


def _zone(moment: datetime | time) -> list[Any]:
    zone: Any = moment.tzinfo
    library = type(zone).__module__.partition(".")[0]
    if isinstance(zone, ZoneInfo) and zone.key:
        return ["zoneinfo", zone.key]
    if library == "pytz" and zone.zone:
        return ["pytz", zone.zone]
    if library == "dateutil" and (key := _key_of_file(getattr(zone, "_filename", ""))):
        return ["dateutil", key]
    # boto3 returns times in `tzlocal`, which means another zone on another host. Only its offset can be kept.
    local = library == "dateutil" and (type(zone).__name__ == "tzlocal" or "localtime" in repr(zone))
    if (offset := moment.utcoffset() if local else zone.utcoffset(None)) is None:
        raise Unstorable(
            f"holds a time whose zone, a {type(zone).__name__}, has no name to find it by; "
            'convert it with astimezone(ZoneInfo("Area/City"))'
        )
    name = None if type(zone).tzname is tzinfo.tzname else moment.tzname()
    return ["fixed", None if name == timezone(offset).tzname(None) else name, offset.total_seconds()]


def _key_of_file(path: str) -> str:
    try:
        return ZoneInfo(path.rpartition("zoneinfo/")[2]).key
    except (KeyError, ValueError, OSError):
        return ""


def _load(library: str, name: Any, seconds: float = 0) -> Any:
    if library == "fixed":
        return timezone(timedelta(seconds=seconds), *([name] if name else []))
    try:
        if library == "pytz":
            return importlib.import_module("pytz").timezone(name)
        # ZoneInfo refuses a name that is a path to some other file, which dateutil would open.
        zone = ZoneInfo(name)
        return importlib.import_module("dateutil.tz").gettz(name) if library == "dateutil" else zone
    except (ImportError, KeyError, ValueError, OSError):
        package = {"pytz": "pytz", "dateutil": "python-dateutil and tzdata"}.get(library, "tzdata")
        raise Unstorable(f"this host does not know the time zone {name!r:.80}; install {package}") from None
