import hashlib
import json
import math
import sys

import pytest

from layby.checkpoints.format.envelope import unwrap, wrap
from layby.checkpoints.format.records import Checkpoint, LeaseState, Page
from layby.checkpoints.values.payloads import Payload
from layby.errors import Damaged

KEY = "journals/run/i/0000000002.json"
STEP = Checkpoint(type="step", at=1.5, step="s", name="fetch", position="p", value=Payload(data='"\u00e9"'))
PAGE = Page(writer="w", records=[STEP])


def sealed(body):
    """An object in format 1, built without the code under test."""
    digest = hashlib.sha256(f"{KEY}\n{body}".encode()).hexdigest()
    return f'{{"format":1,"sha256":"{digest}","body":{body}}}'.encode()


def test_format_1_is_exactly_these_bytes():
    data = sealed(
        '{"writer":"w","records":[{"at":1.5,"type":"step","step":"s","name":"fetch","position":"p",'
        '"value":{"data":"\\"\u00e9\\""}}]}'
    )
    assert wrap(KEY, PAGE, 1) == data
    assert unwrap(KEY, data, Page) == PAGE


def test_an_infinite_time_is_written_as_json_that_can_be_read_back():
    page = Page(writer="w", records=[LeaseState(type="lease", at=1, name="box", expires_at=math.inf)])
    data = wrap(KEY, page)
    json.loads(data, parse_constant=pytest.fail)
    assert unwrap(KEY, data, Page) == page


def test_any_flipped_bit_cut_or_addition_is_caught_and_names_the_object():
    data = wrap(KEY, PAGE)
    flipped = [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for at in range(len(data)) for bit in range(8)]
    for damaged in [*flipped, *(data[:length] for length in range(len(data))), data + b"}", data * 2]:
        with pytest.raises(Damaged, match=KEY):
            unwrap(KEY, damaged, Page)


def test_an_object_that_was_moved_is_refused():
    with pytest.raises(Damaged, match=KEY):
        unwrap(KEY, wrap("journals/other/i/0000000002.json", PAGE), Page)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(Damaged, match=f"{KEY} has format 3.*Upgrade"):
        unwrap(KEY, b'{"format": 3, "anything": "else"}', Page)


def test_an_unknown_record_is_refused_and_what_it_names_is_not_imported(tmp_path):
    (tmp_path / "named_in_record.py").write_text("class Record: pass")
    with pytest.raises(Damaged, match=f"{KEY}.*Upgrade"):
        unwrap(KEY, sealed('{"writer":"w","records":[{"at":1,"type":"named_in_record.Record"}]}'), Page)
    assert "named_in_record" not in sys.modules
