"""Keeps a client that dies half-way from stranding a run.

The client leaves a reminder before it writes the store, and takes it back once the coordinator knows too.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from layby.broker_config.coordinator import Entry
from layby.checkpoints.records import Mail
from layby.checkpoints.run_objects import inbox_of
from layby.control import entries
from layby.control.deployment import Deployment
from layby.control.restore import entry_of
from layby.errors import Damaged, Unavailable

_FIRST_LOOK = 3.0
# A client may be slow and not dead, so one look is not enough.
_KEEP_LOOKING = 900.0


@contextmanager
def reminder(deployment: Deployment, run_ids: Iterable[str]) -> Iterator[None]:
    mark = f"{deployment.now():.0f} {secrets.token_hex(4)}"
    texts = [f"{mark} {run_id}" for run_id in run_ids]
    deployment.coordinator.remind(add=texts, delay=_FIRST_LOOK)
    yield
    with suppress(Unavailable):
        deployment.coordinator.remind(remove=texts)


def follow_up(deployment: Deployment, now: float) -> None:
    for text in deployment.coordinator.reminders(100):
        left_at, _, run_id = text.split(" ")
        with suppress(Damaged):
            catch_up(deployment, run_id)
        age = now - float(left_at)
        if age > _KEEP_LOOKING:
            deployment.coordinator.remind(remove=[text])
        else:
            deployment.coordinator.remind(add=[text], delay=max(_FIRST_LOOK, age / 2))


def catch_up(deployment: Deployment, run_id: str) -> None:
    """Tell the coordinator what the store has and it lacks: the run itself, or new inbox entries."""

    def with_new_mail(entry: Entry) -> Entry | None:
        inbox = inbox_of(deployment.store, entry.run)
        unread: list[Mail] = []
        while mail := inbox.find(entry.mail + len(unread) + 1):
            unread.append(mail)
        return entries.with_mail(entry, entry.mail, unread) if unread else None

    if entry := entry_of(deployment, run_id):
        entries.announce(deployment, entries.update(deployment, run_id, with_new_mail, entry))
