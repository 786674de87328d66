"""`Run`: a handle to one execution of an agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from layby.broker_config.coordinator import Entry
from layby.checkpoints.codec import Codec, codec_for, plain
from layby.checkpoints.names import quoted
from layby.control import run_actions, runs
from layby.control.deployment import Deployment
from layby.control.durations import Duration, seconds
from layby.control.runs import RunStatus
from layby.errors import BadInput, Unstorable

R = TypeVar("R")


class Run(Generic[R]):
    def __init__(self, run_id: str, deployment: Callable[[], Deployment], codec: Codec | None) -> None:
        self.id = run_id
        self._deployment = deployment
        self._codec = codec

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def status(self) -> RunStatus:
        """Its `state`, and the `reason` for that where there is one."""
        return runs.status_of(self._deployment(), self._entry())

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the result. Raises `RunFailed`, `RunCancelled`, `RunBlocked` or `TimeoutError`."""
        deployment = self._deployment()
        limit = None if timeout is None else seconds(timeout, "The timeout")
        entry = runs.wait_for_runs(deployment, [self.id], limit).get(self.id)
        if entry is None:
            raise TimeoutError(f"Run {quoted(self.id)} has not ended within {limit:g}s. It carries on.")
        text = runs.result(deployment, entry)
        result: R = self._codec.decode(text, f"The result of run {quoted(self.id)}") if self._codec else plain(text)
        return result

    def signal(self, name: str, value: object = None) -> None:
        """Answer a `ctx.wait_for`. A signal that comes early is kept."""
        run_actions.signal(self._deployment(), self._entry(), name, _as_json(value))

    def cancel(self) -> None:
        """Steps in flight finish, no other starts, leases are released and children are cancelled."""
        run_actions.cancel(self._deployment(), self._entry())

    def retry(self, *, keep_checkpoints: bool = False) -> None:
        """Carry a failed or blocked run on from its last checkpoint."""
        run_actions.retry(self._deployment(), self._entry(), keep_checkpoints=keep_checkpoints)

    def resolve(self, step: str, *, result: object = ..., rerun: bool = False) -> None:
        """Settle a `once` step whose outcome a crash left unknown: give its result, or have it run again."""
        if rerun == (result is not ...):
            raise BadInput("Give either result= or rerun=True.")
        run_actions.resolve(self._deployment(), self._entry(), step, None if rerun else _as_json(result))

    def _entry(self) -> Entry:
        return runs.require(self._deployment(), self.id)


def _as_json(value: object) -> bytes:
    try:
        return codec_for(bytes if isinstance(value, bytes) else Any).encode(value)[0]
    except Unstorable as problem:
        raise BadInput(f"Nothing was sent: {problem}.") from None
