"""Which names are allowed. They become object keys, Redis keys and queue names, so the rule is strict."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterable

from layby.errors import BadInput

MAX_NAME_LENGTH = 128
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:=+-]*")


def quoted(text: object) -> str:
    """Text for an error message: in quotes, on one line, and cut to 200 characters."""
    shown = str(text)
    return json.dumps(shown if len(shown) <= 200 else shown[:200] + "...", ensure_ascii=not shown.isprintable())


def check_name(kind: str, name: object) -> str:
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH or not _NAME.fullmatch(name) or ".." in name:
        raise BadInput(
            f"{quoted(name)} is not a valid {kind}. Use 1 to {MAX_NAME_LENGTH} ASCII letters, digits and "
            '_ . : = + -, starting with a letter, a digit or _, and without "..".'
        )
    return name


def check_label(kind: str, label: object) -> str:
    """Check the name of a step, lease or signal. It never becomes a key, so any short printable text will do."""
    if not isinstance(label, str) or not 0 < len(label) <= 500 or not label.isprintable():
        raise BadInput(f"{quoted(label)} is not a valid {kind}. Use 1 to 500 printable characters.")
    return label


def unknown(kind: str, name: str, known: Iterable[str], way_out: str = "") -> BadInput:
    choices = sorted(known)
    near = difflib.get_close_matches(name, choices, n=1)
    suggestion = f'Did you mean "{near[0]}"?' if near else f"Known: {', '.join(choices[:20])}." if choices else ""
    return BadInput(" ".join(filter(None, [f"No {kind} is named {quoted(name)}.", suggestion, way_out])))
