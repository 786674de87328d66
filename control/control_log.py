"""The control log's records: who did what, and the holds that stand afterwards. Pure."""

from __future__ import annotations

from layby.broker_config.coordinator import ALL_LANES
from layby.checkpoints.records import Model
from layby.control.state_log import StateLog


class Hold(Model):
    lane: str
    name: str
    by: str
    reason: str = ""
    at: float
    until: float | None = None


class Event(Model):
    at: float
    by: str
    action: str
    lanes: list[str] = []
    run: str = ""
    hold: str = ""
    reason: str = ""


class PauseClock(Model):
    """How long a lane has been paused in all. Waits subtract it from their timeouts."""

    total: float = 0
    since: float | None = None

    def read(self, now: float) -> float:
        return self.total + (0 if self.since is None else max(0, now - self.since))


class Control(Model):
    event: Event | None = None
    write: str = ""
    previous: str = ""
    """The SHA-256 of the object before this one."""
    holds: list[Hold] = []
    clocks: dict[str, PauseClock] = {}
    tickets: list[str] = []
    """Recent Celery broadcasts. Every worker gets each, and only the first records it."""

    def held_lanes(self) -> list[str]:
        return sorted({hold.lane for hold in self.holds})

    def holds_on(self, lane: str) -> list[Hold]:
        return [hold for hold in self.holds if hold.lane in (lane, ALL_LANES)]

    def paused_seconds(self, lane: str, now: float) -> float:
        return self._clock(lane).read(now)

    def with_holds(self, holds: list[Hold], now: float) -> Control:
        held = {hold.lane for hold in holds}
        clocks = {}
        for lane in sorted({*self.clocks, *held}):
            clock, paused = self._clock(lane), bool(held & {lane, ALL_LANES})
            changed = paused != (clock.since is not None)
            clocks[lane] = PauseClock(total=clock.read(now), since=now if paused else None) if changed else clock
        return self.model_copy(update={"holds": holds, "clocks": clocks})

    def _clock(self, lane: str) -> PauseClock:
        return self.clocks.get(lane) or self.clocks.get(ALL_LANES) or PauseClock()


def with_hold(holds: list[Hold], new: Hold) -> list[Hold]:
    """Pausing an existing hold again never shortens it."""
    for old in holds:
        if (old.lane, old.name) == (new.lane, new.name):
            until = None if old.until is None or new.until is None else max(old.until, new.until)
            said = {"reason": new.reason, "by": new.by} if new.reason else {}
            return [old.model_copy(update={"until": until, **said}) if hold is old else hold for hold in holds]
    return [*holds, new]


CONTROL_LOG = StateLog("control", Control, Control.held_lanes)
