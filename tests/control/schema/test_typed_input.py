from datetime import UTC, datetime

import pytest

from layby import BadInput
from layby.control.rules.limits import parse_rate
from layby.control.times import parse_time

NOW = datetime(2030, 1, 15, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2030-01-31T18:30:00Z", "2030-01-31 18:30"),
        ("2030-01-31 18:30 +02:00", "2030-01-31 16:30"),
        ("2030-01-31t18:30:00-0500", "2030-01-31 23:30"),
        ("18:30 Europe/Paris", "2030-01-15 17:30"),
        ("6pm UTC", "2030-01-15 18:00"),
        ("09:00Z", "2030-01-16 09:00"),
        ("tomorrow 12am utc", "2030-01-16 00:00"),
        ("Thu, 31 Jan 2030 18:30:00 GMT", "2030-01-31 18:30"),
    ],
)
def test_a_time_is_read_as_meant(typed, meant):
    assert parse_time(typed, NOW) == datetime.fromisoformat(meant + "Z")


def test_a_time_without_a_zone_is_local():
    assert parse_time("2030-07-31 18:30", NOW) == datetime(2030, 7, 31, 18, 30).astimezone()


@pytest.mark.parametrize(
    "typed", ["", "18", "30m", "25:00", "13pm", "pm", "2030-02-30", "01/02/2030", "9:00 Mars/Base"]
)
def test_what_is_no_clear_time_is_refused(typed):
    with pytest.raises(BadInput, match="is not a time"):
        parse_time(typed, NOW)


@pytest.mark.parametrize(
    ("typed", "rate"), [("5", 5), ("5/s", 5), ("30/min", 0.5), ("1 per 4s", 0.25), ("3600/H", 1), ("5/.5s", 10)]
)
def test_a_rate_is_read_as_meant(typed, rate):
    assert parse_rate(typed) == rate


@pytest.mark.parametrize("typed", ["", "fast", "-1/s", "5/0s", "5/parsec"])
def test_what_is_no_rate_is_refused(typed):
    with pytest.raises(BadInput, match="is not a rate"):
        parse_rate(typed)
