from datetime import UTC, datetime

import pytest

from layby import BadInput
from layby.control.times import parse_duration, parse_time, spoken


@pytest.mark.parametrize("text", ["5400", "5400s", "90m", "1h30m", "1.5h", " 1 hour, 30 Minutes ", "PT1H30M"])
def test_a_duration_is_read_as_people_write_it(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize("text", ["", "-1", "1h30", "1,5h", "P1M", "1mo", "nan", "1e3", "9" * 400])
def test_an_invalid_or_ambiguous_duration_is_refused(text):
    with pytest.raises(BadInput):
        parse_duration(text)


def test_a_duration_is_printed_in_its_two_largest_units():
    assert [spoken(length) for length in (-1, 2.54, 59.9, 61, 3720, 90000)] == [
        "0.0s",
        "2.5s",
        "59s",
        "1m 1s",
        "1h 2m",
        "1d 1h",
    ]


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
def test_an_invalid_or_ambiguous_time_is_refused(typed):
    with pytest.raises(BadInput, match="is not a time"):
        parse_time(typed, NOW)
