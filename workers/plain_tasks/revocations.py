"""Stores the revocations that a worker receives, and applies the stored ones to its plain tasks."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from celery.worker import state

from layby.checkpoints.format import envelope
from layby.checkpoints.stores.protocol import in_parallel
from layby.control.deployment import Deployment
from layby.control.log.control_log import CONTROL_LOG
from layby.control.rules import revocations
from layby.control.rules.revocations import Revocation, Target
from layby.control.state import rebuild
from layby.errors import Damaged, LaybyError, Unavailable

# Revocations that arrive within this time are stored as one object, unless their senders wait for a reply.
_BATCH_FOR = 0.2
_LONGEST_WAIT = 2.0
_READ_EVERY = 300.0

log = logging.getLogger("layby")


class PlainRevocations:
    """A thread of its own talks to the store, so that an outage does not stop Celery's main thread."""

    def __init__(self, deployment: Deployment) -> None:
        self.loaded = False
        """No task may start before the stored revocations have been read once."""
        self._deployment = deployment
        self._stored: dict[str, Revocation | None] = {}
        """By key. None stands for one that has expired or is damaged, so that it is not read again."""
        self._targets: set[Target] = set()
        self._unsaved: list[Target] = []
        self._read_due_at = float("inf")
        self._failing = False
        self._over = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._write_and_read, name="layby-revocations", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()
        self._thread.join(5)

    def save(self, targets: Collection[Target], *, wait: bool) -> None:
        with self._changed:
            self._unsaved += targets
            if wait:
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._unsaved or self._failing, _LONGEST_WAIT)

    def read_again(self) -> None:
        """Read the stored revocations now. A worker may have missed some while it was not connected to the broker."""
        with self._changed:
            self._read_due_at = 0
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._read_due_at or self._failing, _LONGEST_WAIT)

    def apply(self, request: Any) -> None:
        """If the task was revoked, tell Celery, which discards it with the usual event, signal and result."""
        if not self._targets.isdisjoint([("", request.id), *revocations.targets_of_stamps(request.stamps)]):
            state.revoked.add(request.id)

    def _write_and_read(self) -> None:
        over = False
        while not over:
            with self._changed:
                if self._failing or not (self._over or self._read_is_due()):
                    self._changed.wait(_LONGEST_WAIT if self._failing else _BATCH_FOR)
                over = self._over
            try:
                self._write()
                if self._read_is_due():
                    self._read()
            except Exception as error:
                if not self._failing:
                    known = isinstance(error, LaybyError)
                    log.warning("Revocations cannot be stored or read for now. %s", error, exc_info=not known)
                self._failing = True
            else:
                self._failing = False
            with self._changed:
                self._changed.notify_all()

    def _read_is_due(self) -> bool:
        return time.monotonic() >= self._read_due_at

    def _write(self) -> None:
        if targets := self._unsaved[:]:
            self._targets.update(targets)
            key, revocation = revocations.record(self._deployment, rebuild.ready(self._deployment), targets)
            self._stored[key] = revocation
            with self._changed:
                del self._unsaved[: len(targets)]

    def _read(self) -> None:
        store, snapshot = self._deployment.store, rebuild.ready(self._deployment)
        control, keys = CONTROL_LOG.cached(snapshot).state, list(store.keys(revocations.FOLDER))
        new = [key for key in keys if key not in self._stored]
        found = {**self._stored, **dict(zip(new, in_parallel(self._load, new), strict=True))}
        expired = {
            key for key, each in found.items() if each and each.age(control, snapshot.now) > state.REVOKE_EXPIRES
        }
        self._stored = {key: None if key in expired else found[key] for key in keys}
        self._targets = {target for each in self._stored.values() if each for target in each.targets}
        self.loaded, self._read_due_at = True, time.monotonic() + _READ_EVERY
        if expired:
            # The delete may fail, because workers are not required to have that permission.
            with suppress(Unavailable):
                store.delete(sorted(expired))

    def _load(self, key: str) -> Revocation | None:
        try:
            return envelope.load(self._deployment.store, key, Revocation)
        except Damaged as damage:
            log.error("A revocation is ignored. %s", damage)
            return None
