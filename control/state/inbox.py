"""Posting to a run's inbox, which is how anyone but its owner changes a run."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from layby.broker_config.coordinator.data import Entry
from layby.checkpoints.format.records import ENDED, Mail, RunRef, Start
from layby.checkpoints.format.run_objects import inbox_of
from layby.control.deployment import Deployment
from layby.control.state import rows, transitions
from layby.control.state.rows import entry_of
from layby.errors import Damaged, Unavailable


def post(deployment: Deployment, entry: Entry, **fields: Any) -> int:
    """Returns the entry's number."""
    mail = Mail(write=secrets.token_hex(8), at=deployment.now(), **fields)
    inbox = inbox_of(deployment.store, entry.run)
    with reminder(deployment, [entry.id]):
        number = entry.mail + 1
        while not inbox.write(number, mail):
            number += 1
        catch_up(deployment, entry.id)
    return number


def tell_parent(deployment: Deployment, start: Start) -> None:
    """Wake a parent that may be waiting for this run, which has ended. The parent reads the outcome itself."""
    if start.parent and (parent := _unfinished(deployment, start.parent)):
        post(deployment, parent, type="child", name=start.run.id)


def _unfinished(deployment: Deployment, run: RunRef) -> Entry | None:
    entry = entry_of(deployment, run.id)
    return entry if entry and entry.run == run and entry.state not in ENDED else None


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
        return transitions.with_mail(entry, entry.mail, unread) if unread else None

    if entry := entry_of(deployment, run_id):
        rows.announce(deployment, rows.update(deployment, run_id, with_new_mail, entry))
