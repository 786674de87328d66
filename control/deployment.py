"""One process's connections to a deployment's store, coordinator and broker."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from layby.broker_config.coordinator import Coordinator, Pulse
from layby.broker_config.hints import Hints
from layby.broker_config.settings import Settings
from layby.checkpoints.payloads import Keyring
from layby.checkpoints.store import Store
from layby.control.meters import Meter

if TYPE_CHECKING:
    from celery import Celery


class Deployment:
    """Each part connects, and imports its library, when it is first used."""

    def __init__(self, settings: Settings, celery: Callable[[], Celery] | None = None) -> None:
        self.settings = settings
        self.keyring = Keyring(settings.keys())
        self.celery = celery or (lambda: self._own_celery)
        self.hints = Hints(self.celery, settings.namespace)
        self.meter = Meter()
        self.store_checked_in = ""
        """The generation in which the coordinator was last seen to belong to this store."""
        self.control_read_at = 0
        """The coordinator's count of failures when the control log was last read."""
        self._clock_offset: float | None = None

    @cached_property
    def store(self) -> Store:
        url = self.settings.store_url
        if url.startswith("s3://"):
            from layby.checkpoints.s3_store import S3Store

            bucket, _, prefix = url.removeprefix("s3://").partition("/")
            return S3Store(bucket, prefix)
        from layby.checkpoints.directory_store import DirectoryStore

        return DirectoryStore(Path(url))

    @cached_property
    def coordinator(self) -> Coordinator:
        if self.settings.coordinator_url:
            from layby.broker_config.redis_coordinator import RedisCoordinator

            return RedisCoordinator(self.settings.coordinator_url, self.settings.namespace)
        from layby.broker_config.sqlite_coordinator import SqliteCoordinator

        return SqliteCoordinator(self.settings.home / "coordinator.db")

    def pulse(self) -> Pulse:
        asked = time.monotonic()
        pulse = self.coordinator.pulse()
        answered = time.monotonic()
        # A slow answer says little about the time.
        if self._clock_offset is None or answered - asked < 0.25:
            self._clock_offset = pulse.now - answered
        return pulse

    @property
    def format(self) -> int:
        """The deployment's storage format, as of this process's last call of `rebuild.ready`."""
        return self.store.format

    @property
    def knows_the_time(self) -> bool:
        return self._clock_offset is not None

    def now(self) -> float:
        """The coordinator's time, carried forward from the last pulse. This host's only if there was none."""
        return time.time() if self._clock_offset is None else time.monotonic() + self._clock_offset

    @cached_property
    def _own_celery(self) -> Celery:
        from layby.broker_config.celery_app import make_celery

        return make_celery(self.settings)
