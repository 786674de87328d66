"""Which files of a folder the demo reviews. The bounds keep it under a minute."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from layby.checkpoints.names import quoted
from layby.errors import BadInput

MAX_FILES = 120
MAX_FILE_BYTES = 300_000
MAX_BYTES = 3_000_000
_MAX_ENTRIES = 100_000
_NOT_ITS_OWN_CODE = ("__pycache__", "node_modules", "site-packages", "dist-packages")


@dataclass(frozen=True)
class Selection:
    folder: Path
    files: list[Path]
    is_whole: bool


def select(folder: Path) -> Selection:
    """The Python files nearest the top, as many as the bounds allow."""
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise BadInput(
            f"Cannot read the folder {quoted(folder)}: {error.strerror}. Name a folder of Python files, or none."
        ) from None
    folder = folder.resolve()
    files: list[Path] = []
    bytes_left, is_whole = MAX_BYTES, True
    for number, entry in enumerate(_entries(folder)):
        size = _size_if_python(entry)
        if number == _MAX_ENTRIES or (size is not None and len(files) == MAX_FILES):
            is_whole = False
            break
        if size is not None and size > min(bytes_left, MAX_FILE_BYTES):
            is_whole = False
        elif size is not None:
            files.append(Path(entry.path))
            bytes_left -= size
    if not files:
        bound = "" if is_whole else f" under {MAX_FILE_BYTES // 1000} kB near its top"
        raise BadInput(f"The folder {quoted(folder)} has no .py file{bound}. Name a folder of Python files, or none.")
    return Selection(folder, files, is_whole)


def _entries(top: Path) -> Iterator[os.DirEntry[str]]:
    folders = deque([str(top)])
    while folders:
        try:
            with os.scandir(folders.popleft()) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _NOT_ITS_OWN_CODE:
                folders.append(entry.path)


def _size_if_python(entry: os.DirEntry[str]) -> int | None:
    try:
        return entry.stat().st_size if entry.name.endswith(".py") and entry.is_file() else None
    except OSError:
        return None
