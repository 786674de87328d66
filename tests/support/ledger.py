"""A file in which steps record what they did, so that tests need not trust Layby's own report.

It also has barriers, at which a test can make a step wait.
"""

import asyncio
import json
import os
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from layby import current_step

VARIABLE = "TEST_LEDGER"


class Ledger:
    """Inside a worker, `Ledger()` finds the test's folder through the environment."""

    def __init__(self, folder=None):
        self.folder = Path(folder or os.environ[VARIABLE])
        self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, event, **fields):
        line = json.dumps({"event": event, "at": time.time(), "pid": os.getpid(), "group": os.getpgrp(), **fields})
        # One append of one line, so lines from several processes never mix.
        with (self.folder / "ledger.jsonl").open("ab", buffering=0) as file:
            file.write(line.encode() + b"\n")

    @contextmanager
    def step(self, label):
        """Records "begin" and "end" around a step's work."""
        step = current_step()
        fields = {"run": step.run_id, "label": label, "key": step.idempotency_key, "attempt": step.attempt}
        self.write("begin", **fields)
        yield
        self.write("end", **fields)

    def events(self, event=None, **wanted):
        path = self.folder / "ledger.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        wanted = {**wanted, "event": event} if event else wanted
        return [each for each in map(json.loads, lines) if all(each.get(name) == wanted[name] for name in wanted)]

    def labels(self, run, event="begin"):
        return [each["label"] for each in self.events(event, run=run)]

    def in_flight(self):
        counts = Counter()
        for each in self.events():
            if each["event"] in ("begin", "end"):
                counts[each["run"], each["label"]] += 1 if each["event"] == "begin" else -1
        return sorted(+counts)

    def repeated(self):
        counts = Counter((each["run"], each["label"]) for each in self.events("begin"))
        return sorted(step for step, count in counts.items() if count > 1)

    def hold(self, name):
        """From now on, steps stop at `barrier(name)` until `release(name)`."""
        (self.folder / f"{name}.held").touch()

    def release(self, name):
        (self.folder / f"{name}.held").unlink()

    def is_held(self, name):
        return (self.folder / f"{name}.held").exists()

    def barrier(self, name):
        while self.is_held(name):
            time.sleep(0.02)

    async def async_barrier(self, name):
        while self.is_held(name):
            await asyncio.sleep(0.02)
