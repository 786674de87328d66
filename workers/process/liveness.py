"""Touches a file for as long as the worker is not stuck, so that a probe has only the file's age to check."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from layby.broker_config.coordinator.protocol import Coordinator
from layby.errors import BadInput
from layby.workers.process.companion import FallbackJob
from layby.workers.process.periodic import Periodic

_EVERY = 0.5

log = logging.getLogger("layby")

Rounds = Callable[[], int | None]
"""Returns how many rounds one of the worker's loops has made, or None while that loop is not expected to make any."""


def prepare(file: Path) -> None:
    """Create the file with an old date, so that a file left by an earlier worker does not make this one look alive."""
    try:
        file.open("ab").close()
        os.utime(file, (0, 0))
    except OSError as error:
        raise BadInput(f"LAYBY_LIVENESS_FILE names {file}, which cannot be written: {error.strerror}.") from None


def start(file: Path, coordinator: Coordinator, loops: Sequence[Rounds]) -> FallbackJob:
    """Start the thread that touches the file each time that every loop has made another round."""
    fallback = FallbackJob(_EVERY, lambda _: file.touch())
    last_rounds: list[int | None] = [0] * len(loops)
    last_failures, last_error = coordinator.failures, ""

    def touch_unless_stuck() -> None:
        nonlocal last_rounds, last_failures, last_error
        rounds = [loop() for loop in loops]
        advanced = all(now is None or now != before for now, before in zip(rounds, last_rounds, strict=True))
        # In an outage any loop may be waiting for a server, and a restart would only lose the steps in flight.
        if advanced or coordinator.failures != last_failures:
            last_rounds, last_failures = rounds, coordinator.failures
            try:
                file.touch()
            except OSError as error:
                if str(error) != last_error:
                    log.error("The liveness file cannot be touched. %s", last_error := str(error))
        fallback.done()

    Periodic("liveness", "The liveness check", touch_unless_stuck, _EVERY).start()
    return fallback
