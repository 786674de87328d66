"""Posting to a run's inbox, which is how anyone but its owner changes a run."""

from __future__ import annotations

import secrets
from typing import Any

from layby.broker_config.coordinator import Entry
from layby.checkpoints.records import ENDED, Mail, RunRef, Start
from layby.checkpoints.run_objects import inbox_of
from layby.control.deployment import Deployment
from layby.control.reminders import catch_up, reminder
from layby.control.restore import entry_of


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
