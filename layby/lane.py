"""`Lane`: pausing and resuming from Python."""

from __future__ import annotations

from collections.abc import Callable, Collection

from layby.checkpoints.names import quoted
from layby.control import holds, status
from layby.control.deployment import Deployment
from layby.control.durations import Duration, seconds
from layby.control.status import LaneStatus
from layby.errors import BadInput, DrainTimeout


class Lane:
    def __init__(
        self, name: str, deployment: Callable[[], Deployment], own_lanes: Callable[[], Collection[str]]
    ) -> None:
        self.name = name
        self._deployment = deployment
        self._own_lanes = own_lanes

    def __repr__(self) -> str:
        return f"Lane({self.name!r})"

    def pause(
        self, reason: str = "", *, wait: bool = False, timeout: Duration | None = None, create: bool = False
    ) -> LaneStatus:
        """Once this returns, no step is admitted on the lane. With `wait`, none is in flight either.

        A `timeout` implies `wait`. A wait that runs out raises `DrainTimeout` and leaves the hold in place.
        """
        if not isinstance(reason, str):
            raise BadInput(f"The reason must be text, not {quoted(reason)}.")
        limit = None if timeout is None else seconds(timeout, "The timeout")
        deployment = self._deployment()
        holds.pause(deployment, [self.name], reason=reason, create=create or self.name in self._own_lanes())
        if not wait and limit is None:
            return self.status()
        [lane] = status.wait_until_drained(deployment, [self.name], limit).lanes
        if lane.state != "paused":
            raise DrainTimeout(lane.why_not_drained())
        return lane

    def resume(self) -> LaneStatus:
        """Release the hold. Parked runs go before those that never started."""
        holds.resume(self._deployment(), [self.name], also_known=self._own_lanes())
        return self.status()

    def status(self) -> LaneStatus:
        return status.status(self._deployment(), [self.name], self._own_lanes()).lanes[0]
