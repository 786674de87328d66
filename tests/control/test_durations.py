import pytest

from layby import BadInput
from layby.control.times import parse_duration, spoken


@pytest.mark.parametrize("text", ["5400", "5400s", "90m", "1h30m", "1.5h", " 1 hour, 30 Minutes ", "PT1H30M"])
def test_a_duration_is_read_as_people_write_it(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize("text", ["", "-1", "1h30", "1,5h", "P1M", "1mo", "nan", "1e3", "9" * 400])
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(BadInput):
        parse_duration(text)


def test_a_length_of_time_is_told_in_its_two_largest_units():
    assert [spoken(length) for length in (-1, 2.54, 59.9, 61, 3720, 90000)] == [
        "0.0s",
        "2.5s",
        "59s",
        "1m 1s",
        "1h 2m",
        "1d 1h",
    ]
