import base64
import json
import random

import pytest

from layby.checkpoints.format.envelope import unwrap, wrap
from layby.checkpoints.format.records import Failure, InboxMessage
from layby.checkpoints.values.codec import codec_for
from layby.checkpoints.values.payloads import Keyring, Payload
from layby.errors import Damaged

OLD, NEW = b"o" * 32, b"n" * 32
SMALL = '"confidential \u00e9"'.encode()
LARGE = json.dumps(["confidential"] * 1000).encode()


@pytest.mark.parametrize("keys", [[], [NEW]], ids=["clear", "encrypted"])
def test_only_large_data_is_compressed_and_all_of_it_comes_back(keys):
    keyring = Keyring(keys)
    noise = json.dumps(base64.b85encode(random.Random(1).randbytes(9000)).decode()).encode()
    for text, compressed in [(SMALL, False), (LARGE, True), (noise, False)]:
        payload = keyring.pack(text)
        assert (payload.zlib, keyring.unpack(payload)) == (compressed, text)


def test_a_value_of_64_mib_is_stored_compressed():
    value, codec, keyring = "sixteen letters " * 2**22, codec_for(str), Keyring()
    data = wrap("key", InboxMessage(type="signal", write="w", at=1, value=keyring.pack(codec.encode(value)[0])))
    assert len(data) < 2**20
    same = codec.decode(keyring.unpack(unwrap("key", data, InboxMessage).value)) == value
    assert same


def test_encrypted_data_shows_neither_its_text_nor_that_it_is_repeated():
    first, second = (Keyring([NEW]).pack(SMALL) for _ in range(2))
    assert b"confidential" not in base64.b64decode(first.data) + first.model_dump_json().encode()
    assert first.data != second.data


def test_after_a_rotation_old_data_is_readable_and_new_data_needs_only_the_new_key():
    rotated = Keyring([NEW, OLD])
    assert rotated.unpack(Keyring([OLD]).pack(LARGE)) == rotated.unpack(Keyring().pack(LARGE)) == LARGE
    assert Keyring([NEW]).unpack(rotated.pack(LARGE)) == LARGE


@pytest.mark.parametrize("keys", [[], [NEW]], ids=["no key", "wrong key"])
def test_a_missing_key_is_named_by_its_id(keys):
    payload = Keyring([OLD]).pack(SMALL)
    with pytest.raises(Damaged, match=f"key {payload.key}, which is not in LAYBY_ENCRYPTION_KEYS"):
        Keyring(keys).unpack(payload)


@pytest.mark.parametrize("keys", [[], [NEW]], ids=["compressed", "encrypted"])
def test_altered_data_is_reported_as_damaged(keys):
    keyring = Keyring(keys)
    good = keyring.pack(LARGE)
    for data in ["", "not base64!", "AAAA", good.data[:-8], good.data[:20] + "BBBB" + good.data[24:]]:
        with pytest.raises(Damaged, match="altered"):
            keyring.unpack(Payload(data=data, zlib=good.zlib, key=good.key))


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError("bad name \udcff"), "bad name ?"),
        (ValueError("x" * 100_000), "x" * 20_000),
        (Unprintable(), "(the error has no readable message)"),
    ],
    ids=["surrogate", "endless", "unprintable"],
)
def test_any_error_can_be_recorded(error, message):
    keyring = Keyring([NEW])
    failure = unwrap("key", wrap("key", Failure.of(error, keyring)), Failure)
    assert (failure.type_name, failure.message(keyring)) == (type(error).__name__, message)
