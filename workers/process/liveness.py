"""Touches a file for as long as the worker is not stuck, so that a probe has only the file's age to check."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from layby.broker_config.coordinator.protocol import Coordinator
from layby.errors import BadInput
from layby.workers.process.companion import Duty

_EVERY = 0.5

log = logging.getLogger("layby")

Rounds = Callable[[], int | None]
"""How often one of the worker's loops has gone round, or None while it has a reason to stand still."""


def prepare(file: Path) -> None:
    """The file starts out old, so that one left by an earlier worker does not vouch for this one's boot."""
    try:
        file.open("ab").close()
        os.utime(file, (0, 0))
    except OSError as error:
        raise BadInput(f"LAYBY_LIVENESS_FILE names {file}, which cannot be written: {error.strerror}.") from None


def start(file: Path, coordinator: Coordinator, loops: Sequence[Rounds]) -> Duty:
    duty = Duty(_EVERY, lambda _: file.touch())
    arguments = file, coordinator, loops, duty
    threading.Thread(target=_keep_touching, args=arguments, name="layby-liveness", daemon=True).start()
    return duty


def _keep_touching(file: Path, coordinator: Coordinator, loops: Sequence[Rounds], duty: Duty) -> None:
    last: list[int | None] = [0] * len(loops)
    failures, said = coordinator.failures, ""
    while True:
        rounds = [loop() for loop in loops]
        # In an outage any loop may be waiting for a server, and a restart would only lose the steps in flight.
        if failures != coordinator.failures or all(
            now is None or now != then for now, then in zip(rounds, last, strict=True)
        ):
            last, failures = rounds, coordinator.failures
            try:
                file.touch()
            except OSError as error:
                if str(error) != said:
                    log.error("The liveness file cannot be touched. %s", said := str(error))
        duty.done()
        time.sleep(_EVERY)
