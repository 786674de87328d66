"""The order in which an agent gets its results. Pure.

Results are handed over in journal order, live ones too, so parallel branches interleave on a replay as they
did at first. A new step waits until every recorded one has been asked for.
"""

from __future__ import annotations

from collections import deque

from layby.checkpoints.history import History
from layby.workers.identity import Call


class Replay:
    def __init__(self, history: History) -> None:
        self._history = history
        required = [step for step in history.checkpoints if step not in history.optional]
        self._unasked = dict.fromkeys(required)
        self._line = deque(required)
        self._in_line = set(required)
        self._gone: set[str] = set()
        self.unrecorded: dict[str, Call] = {}
        """Calls that are waiting for the replay to end."""

    @property
    def caught_up(self) -> bool:
        return not self._unasked

    @property
    def head(self) -> str | None:
        """The step whose result is handed over next."""
        return self._line[0] if self._line else None

    @property
    def missed(self) -> str | None:
        """The first recorded step that the agent has not asked for."""
        return next(iter(self._unasked), None)

    def ask(self, call: Call) -> bool:
        """True if the journal has the call's outcome."""
        self._unasked.pop(call.id, None)
        return call.id in self._history.checkpoints

    def stored(self, step: str) -> None:
        self._line.append(step)
        self._in_line.add(step)
        self._move_up()

    def is_turn_of(self, step: str) -> bool:
        return step not in self._in_line or self.head == step

    def leave(self, step: str) -> None:
        """The caller has its result, or was cancelled and will not collect it."""
        self.unrecorded.pop(step, None)
        self._gone.add(step)
        self._move_up()

    def heir(self) -> tuple[str, Call] | None:
        """The first missed step, and the waiting call that has taken its place with other arguments."""
        missed = self.missed
        position = self._history.checkpoints[missed].position if missed else None
        call = next((call for call in self.unrecorded.values() if call.position == position), None)
        return (missed, call) if missed and call else None

    def rename(self, old: str, new: str) -> None:
        del self._unasked[old]
        self.unrecorded.pop(new, None)
        self._line[self._line.index(old)] = new
        self._in_line.remove(old)
        self._in_line.add(new)

    def _move_up(self) -> None:
        while self._line and self._line[0] in self._gone:
            step = self._line.popleft()
            self._in_line.remove(step)
            self._gone.remove(step)
