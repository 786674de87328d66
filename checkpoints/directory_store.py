"""The embedded store: one file for each object."""

from __future__ import annotations

import errno
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from layby.errors import Unavailable

_CAPITALS = re.compile(r"[A-Z]+")
_MARKED = re.compile(r"\^([A-Z]+)")


class DirectoryStore:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self.location = str(self._root)

    def create(self, key: str, data: bytes) -> bool:
        path = self._path(key)
        draft = path.with_name(f".draft-{secrets.token_hex(8)}")
        with self._errors():
            try:
                self._write(draft, data)
                # A link appears whole or not at all, and fails if the name is taken.
                os.link(draft, path)
            except FileExistsError:
                return False
            finally:
                draft.unlink(missing_ok=True)
            _sync(path.parent)
        return True

    def read(self, key: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError):
            return self._path(key).read_bytes()
        return None

    def keys(self, prefix: str) -> Iterator[str]:
        folder = prefix[: prefix.rfind("/") + 1]
        with self._errors():
            try:
                with os.scandir(self._path(folder)) as listing:
                    found = [(item.name, item.is_dir()) for item in listing if item.name[0] != "."]
            except FileNotFoundError:
                return
        for name, is_folder in found:
            key = folder + _MARKED.sub(r"\1", name)
            if key.startswith(prefix):
                yield from self.keys(key + "/") if is_folder else [key]

    def delete(self, keys: Sequence[str]) -> None:
        paths = [self._path(key) for key in keys]
        with self._errors():
            for path in paths:
                path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths}:
            # Top folders stay: every writer shares them.
            with suppress(OSError):
                while self._root not in (folder, folder.parent):
                    folder.rmdir()
                    folder = folder.parent

    def _path(self, key: str) -> Path:
        # Marking capitals keeps the ids "Doc" and "doc" apart on a disk that ignores case.
        return self._root / _CAPITALS.sub(r"^\g<0>", key)

    def _write(self, path: Path, data: bytes) -> None:
        try:
            file = path.open("wb")
        except FileNotFoundError:
            _make_folder(path.parent)
            file = path.open("wb")
        with file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Unavailable(f"The disk that holds the store at {self.location} is full.") from error
            raise Unavailable(f"Cannot use the store at {self.location}: {error.strerror}.") from error


def _make_folder(folder: Path) -> None:
    if not folder.parent.exists():
        _make_folder(folder.parent)
    with suppress(FileExistsError):
        folder.mkdir()
    _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
