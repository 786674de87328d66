"""Reads a file of inputs as editors and other programs save it: JSON Lines, or one JSON array."""

from __future__ import annotations

import codecs
import re
import sys
from pathlib import Path
from typing import Any

from layby.checkpoints.names import quoted
from layby.cli.arguments import json_value
from layby.errors import BadInput

# UTF-32 first: its mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_inputs(name: str) -> list[tuple[str, Any]]:
    """Each input, with the words that name its place in the file."""
    try:
        text = _decoded(sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes())
    except OSError as error:
        raise BadInput(f"Cannot read {quoted(name)}: {error.strerror}.") from None
    # Not splitlines(), which also splits at characters that JSON allows inside text.
    lines = [(number, line.lstrip("\ufeff")) for number, line in enumerate(re.split(r"\r\n?|\n", text), 1)]
    lines = [(number, line) for number, line in lines if line.strip()]
    if not lines or re.fullmatch(r"\s*\[\s*]\s*", text):
        raise BadInput(f"{quoted(name)} holds no input. Write one JSON object on each line.")
    if lines[0][1].lstrip().startswith("["):
        return [(f"Item {number}", item) for number, item in enumerate(json_value(text, "The file"), 1)]
    if lines[0][1].strip() == "{":
        return [("The object", json_value(text, "The file"))]
    return [(f"Line {number}", json_value(line, f"Line {number}")) for number, line in lines]


def _decoded(data: bytes) -> str:
    marked = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
    encoding = marked or {0: "utf-16-be", 1: "utf-16-le"}.get(data[:2].find(0), "utf-8-sig")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise BadInput(f"Line {line} is not valid UTF-8 or UTF-16. Save the file as UTF-8.") from None
