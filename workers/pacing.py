"""How many runs a worker claims from a lane that has a rate. More than will get a turn would only park again."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

from layby.broker_config.coordinator import Coordinator

_LOOK_AHEAD = 1.0
_TIME_TO_REACH_THE_GATE = 0.25


class Pacing:
    def __init__(self) -> None:
        self.intervals: Mapping[str, float] = {}
        self._next_claim: dict[str, float] = {}

    def room(self, coordinator: Coordinator, lane: str, wanted: int) -> int:
        if not (interval := self.intervals.get(lane)):
            return wanted
        if time.monotonic() < self._next_claim.get(lane, 0):
            return 0
        # A longest wait below 0 only looks.
        return max(0, min(wanted, math.ceil((_LOOK_AHEAD - coordinator.take_turn(lane, -1)) / interval)))

    def claimed(self, lane: str, count: int) -> None:
        if count and (interval := self.intervals.get(lane)):
            self._next_claim[lane] = time.monotonic() + min(_TIME_TO_REACH_THE_GATE, count * interval)

    def rest(self, longest: float) -> float:
        """Seconds until some lane is worth asking again."""
        now = time.monotonic()
        return min([longest, *(due - now for due in self._next_claim.values() if due > now)])
