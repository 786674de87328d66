"""Posting to a run's inbox, which is how anyone but its owner changes a run."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from layby.broker_config.coordinator.data import RunRow
from layby.checkpoints.format.records import ENDED, InboxMessage, RunRef, Start
from layby.checkpoints.format.run_objects import inbox_of
from layby.control.deployment import Deployment
from layby.control.state import rows, transitions
from layby.control.state.rows import row_of
from layby.errors import Damaged, Unavailable


def post(deployment: Deployment, row: RunRow, **fields: Any) -> int:
    """Returns the entry's number."""
    mail = InboxMessage(write=secrets.token_hex(8), at=deployment.now(), **fields)
    inbox = inbox_of(deployment.store, row.run)
    with reminder(deployment, [row.id]):
        number = row.mail + 1
        while not inbox.write(number, mail):
            number += 1
        catch_up(deployment, row.id)
    return number


def tell_parent(deployment: Deployment, start: Start) -> None:
    """Wake a parent that may be waiting for this run, which has ended. The parent reads the outcome itself."""
    if start.parent and (parent := _unfinished(deployment, start.parent)):
        post(deployment, parent, type="child", name=start.run.id)


def _unfinished(deployment: Deployment, run: RunRef) -> RunRow | None:
    row = row_of(deployment, run.id)
    return row if row and row.run == run and row.state not in ENDED else None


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

    def with_new_messages(row: RunRow) -> RunRow | None:
        inbox = inbox_of(deployment.store, row.run)
        unread: list[InboxMessage] = []
        while mail := inbox.find(row.mail + len(unread) + 1):
            unread.append(mail)
        return transitions.with_messages(row, row.mail, unread) if unread else None

    if row := row_of(deployment, run_id):
        rows.announce(deployment, rows.update(deployment, run_id, with_new_messages, row))
