"""Writing to the terminal. Users' text goes through `safe`, so it can never act as markup or an escape code."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

FAILED, BAD_INPUT, NOT_YET = 1, 2, 3

_COLOURS = {
    "green": ("running", "completed", "working"),
    "yellow": ("draining", "paused", "stopping"),
    "red": ("blocked", "failed", "silent"),
}
_WIDTH_IN_A_PIPE = 10_000
_LOG_PROGRESS_EVERY = 5.0


def safe(text: object, *, lines: bool = False) -> str:
    kept = "\n" if lines else ""
    return "".join(each if each.isprintable() or each in kept else ascii(each)[1:-1] for each in str(text))


def emit(document: object) -> None:
    print(json.dumps(_strict(to_jsonable_python(document)), indent=2))


def say(text: str = "") -> None:
    print(_encodable(safe(text, lines=True)))


def complain(text: str) -> None:
    print(safe(text, lines=True), file=sys.stderr)


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def preview(value: object, width: int = 60) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else text[: width - 3] + "..."


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    # In a pipe nothing is wrapped, so that grep finds whole ids.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _WIDTH_IN_A_PIPE
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Table

    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for place, header in enumerate(headers):
        drawn.add_column(header.upper(), overflow="fold", no_wrap=place == 0)
    for row in rows:
        drawn.add_row(*(_cell(header, value) for header, value in zip(headers, row, strict=True)))
    screen = console()
    with screen.capture() as captured:
        screen.print(drawn)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Live progress on stderr: one line that changes on a terminal, and a line now and then in a log."""
    if sys.stderr.isatty():
        from rich.text import Text

        with console(stderr=True).status("") as spinner:
            yield lambda text: spinner.update(Text(safe(text)))
        return
    next_line = time.monotonic() + 1

    def log(text: str) -> None:
        nonlocal next_line
        if time.monotonic() >= next_line:
            next_line = time.monotonic() + _LOG_PROGRESS_EVERY
            complain(safe(text))

    yield log


def _cell(header: str, value: object) -> Text:
    from rich.text import Text

    colour = next((name for name, states in _COLOURS.items() if header == "state" and value in states), "")
    return Text(_encodable(safe("" if value is None else value)), style=colour)


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _strict(value: Any) -> Any:
    """JSON has no NaN or Infinity, and strict readers refuse them. They become text."""
    return json.loads(json.dumps(value), parse_constant=str)
