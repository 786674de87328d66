"""The figures that no single run sees: how long a lane took to drain, and its throughput over time."""

from __future__ import annotations

import secrets

from layby.broker_config.coordinator import Pulse
from layby.control import meters
from layby.control.catalog import CATALOG
from layby.control.control_log import CONTROL_LOG
from layby.control.deployment import Deployment


class Sampler:
    """Every worker looks, and a lock lets one of them record."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._watching_since = deployment.now()
        self._drained: set[tuple[str, float]] = set()
        self._sampled_in = 0

    def sample(self, pulse: Pulse) -> None:
        self._time_drains(pulse)
        period = int(pulse.now / meters.SAMPLE_EVERY)
        if period != self._sampled_in:
            self._sampled_in = period
            if self._is_first(f"throughput {period % 100}"):
                meters.sample_throughput(self._deployment.coordinator, pulse.now)

    def _time_drains(self, pulse: Pulse) -> None:
        deployment, control = self._deployment, CONTROL_LOG.cached(pulse).state
        lanes = CATALOG.cached(pulse).state.lanes if control.holds else []
        pauses = {(lane, since) for lane in lanes if (since := control.paused_since(lane) or 0) > self._watching_since}
        self._drained &= pauses
        counts = deployment.coordinator.tally().counts if pauses - self._drained else {}
        for lane, since in pauses - self._drained:
            if not counts.get(lane, {}).get("running"):
                self._drained.add((lane, since))
                if self._is_first(f"drain {lane} {since}"):
                    deployment.meter.observe("drain", lane, max(0, pulse.now - since))
                    deployment.meter.flush(deployment.coordinator)

    def _is_first(self, what: str) -> bool:
        return self._deployment.coordinator.lock(what, secrets.token_hex(8), 60)
