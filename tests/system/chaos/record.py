"""The soak's ledger. Steps and the driver write to one file, with the monotonic clock, which no fault changes."""

import json
import threading
import time

from tests.support.ledger import Ledger


def note(event, **fields):
    Ledger().write(event, t=time.monotonic(), **fields)


class Tail:
    """Reads the ledger incrementally, since the driver queries it many times a second."""

    def __init__(self, ledger):
        self._path = ledger.folder / "ledger.jsonl"
        self._path.touch()
        self._offset = 0
        self._events = []
        self._lock = threading.Lock()

    def events(self, event=None, **wanted):
        with self._lock, self._path.open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")[0]
            self._offset += len(whole) + bool(whole)
            self._events += map(json.loads, whole.splitlines())
            chosen = [each for each in self._events if event in (None, each["event"])]
        return [each for each in chosen if all(each.get(name) == value for name, value in wanted.items())]
