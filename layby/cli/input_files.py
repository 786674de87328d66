"""Reads a file of inputs as editors and other programs save it: JSON Lines, or one JSON array."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from layby.checkpoints.names import quoted
from layby.checkpoints.values.codec import MAX_VALUE_BYTES
from layby.cli.arguments import json_value
from layby.errors import BadInput

# UTF-32 comes first, because its byte order mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# The first bytes of zip (which includes .xlsx and .ods), gzip and .xls files.
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")
_CSV_ROW = re.compile(r"(?!#|//)[^{,;|\t]*[,;|\t]")
_WAY_OUT = 'Write one JSON object on each line, like {"name": "value"}.'


def read_inputs(name: str) -> list[tuple[str, Any]]:
    """Each input, with a label such as "Line 3" for error messages."""
    file = "The standard input" if name == "-" else quoted(name)
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as stream:
            text = _decoded(_read(stream, file))
    except OSError as error:
        raise BadInput(f"Cannot read {quoted(name)}: {error.strerror}.") from None
    first = next(_lines(text), (0, ""))[1].strip()
    if not first or re.fullmatch(r"\s*\[\s*]\s*", text):
        raise BadInput(f"{file} holds no input. {_WAY_OUT}")
    if first.startswith("["):
        return [(f"Item {number}", item) for number, item in enumerate(json_value(text, "The file"), 1)]
    if first == "{":
        return [("The object", json_value(text, "The file"))]
    if not first.startswith("{") and (name.lower().endswith((".csv", ".tsv")) or _CSV_ROW.match(first)):
        raise BadInput(f"{file} looks like CSV, not JSON Lines: it starts with {quoted(first)}. {_WAY_OUT}")
    return [(f"Line {number}", json_value(line, f"Line {number}")) for number, line in _lines(text)]


def _read(stream: BinaryIO, file: str) -> bytes:
    data = bytearray()
    # A pipe has no size, so it is read up to the limit.
    too_large = stream.seekable() and _bytes_left(stream) > MAX_VALUE_BYTES
    while not too_large and (chunk := stream.read(2**20)):
        data += chunk
        too_large = len(data) > MAX_VALUE_BYTES
    if too_large:
        raise BadInput(
            f"{file} is too large: the limit is {MAX_VALUE_BYTES // 2**20} MiB. Split it into smaller files, "
            "or give the agent the path or URL of its data."
        )
    if data.startswith(_ARCHIVES):
        raise BadInput(f"{file} is a spreadsheet or a compressed file, not JSON Lines. {_WAY_OUT}")
    return bytes(data)


def _bytes_left(stream: BinaryIO) -> int:
    here = stream.tell()
    return stream.seek(0, os.SEEK_END) - stream.seek(here)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    # Not splitlines(), which also splits at characters that JSON allows inside text.
    for number, found in enumerate(re.finditer(r"\ufeff*([^\r\n]*)(?:\r\n?|\n|$)", text), 1):
        if found[1].strip():
            yield number, found[1]


def _decoded(data: bytes) -> str:
    marked = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
    encoding = marked or {0: "utf-16-be", 1: "utf-16-le"}.get(data[:2].find(0), "utf-8-sig")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise BadInput(f"Line {line} is not valid UTF-8 or UTF-16. Save the file as UTF-8.") from None
