"""The order in which an agent gets its results. Pure.

Results are handed over in journal order, live ones too, so parallel branches interleave on a replay as they
did at first. Timers that fired between results have their places in the same line. A new step waits until the agent
has had everything that was recorded.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque

from layby.checkpoints.format.history import History
from layby.checkpoints.format.records import TimerFired
from layby.workers.identity.call import Call


class Replay:
    def __init__(self, history: History) -> None:
        self._history = history
        self._cancelled = set(history.branches.cancelled)
        required = history.required()
        timers: defaultdict[str, list[TimerFired]] = defaultdict(list)
        for event in history.branches.events:
            if isinstance(event, TimerFired):
                timers[event.after].append(event)
        self._line: deque[str | TimerFired] = deque(timers.get("", ()))
        for step in required:
            self._line.extend([step, *timers.get(step, ())])
        self._timers = Counter(each.timer for each in self._line if isinstance(each, TimerFired))
        self._recorded = len(self._line)
        self._unasked = dict.fromkeys(required)
        self._in_line = set(required)
        self._gone: set[str] = set()
        self._left: set[str] = set()
        self.last_result = ""
        """The step whose result was handed over last."""
        self.unrecorded: dict[str, Call] = {}
        """By position, the calls that are waiting for the replay to end."""

    @property
    def caught_up(self) -> bool:
        return self._recorded <= 0

    @property
    def head(self) -> str | None:
        """The step whose result is handed over next, unless a timer comes first."""
        return self._line[0] if self._line and isinstance(self._line[0], str) else None

    @property
    def timer(self) -> str | None:
        """The label of the timer that fires next, unless a result comes first."""
        return self._line[0].timer if self._line and isinstance(self._line[0], TimerFired) else None

    @property
    def missed(self) -> str | None:
        """The first recorded step that the agent has not asked for."""
        return next(iter(self._unasked), None)

    def ask(self, call: Call) -> bool:
        """True if the journal has the call's outcome, or says that the agent cancelled it."""
        self._unasked.pop(call.id, None)
        return call.id in self._history.checkpoints or call.id in self._cancelled

    def was_cancelled(self, step: str) -> bool:
        return step in self._cancelled

    def expects(self, timer: str) -> bool:
        return self._timers[timer] > 0

    def has_left(self, step: str) -> bool:
        return step in self._left

    def stored(self, step: str) -> None:
        self._line.append(step)
        self._in_line.add(step)
        self._move_up()

    def is_turn_of(self, step: str) -> bool:
        return step not in self._in_line or self.head == step

    def leave(self, call: Call, *, with_result: bool) -> None:
        """The caller has its result, or was cancelled and will not collect it."""
        self.unrecorded.pop(call.position, None)
        if call.undecided:
            return
        if with_result and call.id in self._in_line:
            self.last_result = call.id
        if not self.caught_up:
            self._left.add(call.id)
        self._unasked.pop(call.id, None)
        self._gone.add(call.id)
        self._move_up()

    def pass_timer(self) -> None:
        """The timer at the head of the line has fired, or will not be set."""
        timer = self._line.popleft()
        assert isinstance(timer, TimerFired)
        self._timers[timer.timer] -= 1
        self._recorded -= 1
        self._move_up()

    def skip_to_asked(self) -> str | None:
        """Move the first result that has been asked for to the head of the line."""
        steps = (step for step in self._line if isinstance(step, str))
        step = next((step for step in steps if step not in self._unasked and step not in self._gone), None)
        if step:
            self._line.remove(step)
            self._line.appendleft(step)
        return step

    def replacement(self) -> tuple[str, Call] | None:
        """The first missed step, and the waiting call that has taken its place with other arguments."""
        missed = self.missed
        if missed is None:
            return None
        checkpoint, note = self._history.checkpoints[missed], self._history.branches.called.get(missed)
        # Positions follow the order in which parallel branches happen to come, so the branch is the better sign.
        namesakes = [call for call in self.unrecorded.values() if call.name == checkpoint.name]
        own = [call for call in namesakes if note and note.branch and call.branch == note.branch]
        call = next(iter(own), None) or self.unrecorded.get(checkpoint.position)
        return (missed, call) if call else None

    def rename(self, old: str, new: str) -> None:
        del self._unasked[old]
        self._line[self._line.index(old)] = new
        self._in_line.remove(old)
        self._in_line.add(new)

    def _move_up(self) -> None:
        while (step := self.head) and step in self._gone:
            self._line.popleft()
            self._in_line.remove(step)
            self._gone.remove(step)
            self._recorded -= 1
