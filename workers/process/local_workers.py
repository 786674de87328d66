"""Finds dead workers in embedded mode, without waiting for the worker timeout.

There every worker is on this machine and locks a file, so a file that is not locked belongs to a dead worker.
"""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from layby.control.deployment import Deployment
from layby.control.ownership import takeover


def announce(deployment: Deployment, member: str) -> None:
    """Lock this worker's file, before it claims a run. The lock lasts until it and its later forks have all ended."""
    if folder := _folder(deployment):
        # Without the file, the worker timeout still applies.
        with suppress(OSError):
            folder.mkdir(exist_ok=True)
            fcntl.flock(os.open(folder / member, os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_EX)


def recover_from_dead(deployment: Deployment) -> None:
    folder = _folder(deployment)
    for path in folder.glob("*") if folder else ():
        with suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            takeover.sign_off(deployment, path.name)
            path.unlink()


def _folder(deployment: Deployment) -> Path | None:
    return None if deployment.settings.coordinator_url else deployment.settings.home / "workers"
