"""Decides when an agent's asyncio timers fire: those of `timeout`, `wait_for`, `wait` and `sleep`.

A timer that fires may decide what the agent does next. So the journal notes it, and a replay fires it at the same place
among the results, however much time has passed.
"""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any

from layby.checkpoints.format.records import TimerFired
from layby.workers.concurrency.agent_tasks import AgentTasks, Branch, Timer
from layby.workers.concurrency.event_loop import untracked_call_at
from layby.workers.engine.execution import Execution

# A loop that polls for ever must not fill the journal.
_MOST_NOTES_OF_A_TIMER = 200
_LONGEST_DELAY = 10.0
_LOOK_AGAIN_AFTER = 0.05


class Timers:
    """The journal names a timer by a label.

    A timeout around a call is "CALL<HEIGHT:N": timer N of the task that is HEIGHT parents above the one that awaits the
    call. Any other timer is "BRANCH:KIND".
    """

    def __init__(self, execution: Execution, agent_tasks: AgentTasks) -> None:
        self._execution = execution
        self._agent_tasks = agent_tasks
        self._noted = Counter(each.timer for each in execution.history.branches.events if isinstance(each, TimerFired))
        # A run that began before timers were noted may have had timeouts that its journal does not show.
        self._all_noted = execution.run.start.format >= 2
        self._due: deque[Timer] = deque()
        self._held: list[Timer] = []
        agent_tasks.on_timer = self._set

    def pending(self) -> Iterator[Timer]:
        for branch in list(self._agent_tasks.tasks.values()):
            yield from _pending(branch)

    def find(self, label: str) -> Timer | None:
        name, _, index = label.rpartition(":")
        step, _, height = name.partition("<")
        if not height:
            return next((timer for timer in self.pending() if _own_label(timer) == label), None)
        below = [branch for call, branch in self._agent_tasks.awaiting.items() if call.id == step]
        owners = [each for branch in below for each in list(branch.lineage())[int(height) :][:1]]
        return next((timer for branch in owners for timer in _pending(branch)[int(index) :][:1]), None)

    def is_recorded(self, timer: Timer) -> bool:
        replay = self._execution.replay
        return replay.expects(self._label(timer)) or replay.expects(_own_label(timer))

    def _must_not_fire(self, timer: Timer) -> bool:
        """True if the timer must wait. A replay that is slow must not fire one that did not fire the first time."""
        if self._execution.replay.caught_up or not self._all_noted:
            return False
        if timer.branch.awaited and not timer.is_sleep:
            return True
        # Any other timer may be the only thing that ends a wait, so it is delayed but does fire.
        limits_others = not timer.is_sleep or (timer.is_whole_task and bool(self._agent_tasks.awaiting))
        return limits_others and timer.number == 1 and asyncio.get_running_loop().time() < timer.due + _LONGEST_DELAY

    def fire_recorded(self, timer: Timer) -> None:
        self._fire(timer)
        self._execution.calls.pass_timer()

    def fire(self, timer: Timer) -> None:
        """Fire a timer that the journal does not have."""
        execution = self._execution
        may_decide = self._agent_tasks.awaiting or (
            timer.number == 1 and (self._agent_tasks.forked or not timer.is_sleep)
        )
        if execution.replay.caught_up and may_decide:
            label = self._label(timer)
            self._noted[label] += 1
            if max(self._noted[label], timer.number) <= _MOST_NOTES_OF_A_TIMER:
                after = execution.replay.last_result
                execution.calls.note(TimerFired(type="timer_fired", at=execution.now(), timer=label, after=after))
        self._fire(timer)

    def reset(self, timer: Timer, seconds: float) -> None:
        timer.due = asyncio.get_running_loop().time() + seconds
        untracked_call_at(timer.due, self._when_due, timer)

    def _fire(self, timer: Timer) -> None:
        timer.fire()
        self._agent_tasks.unsettle()

    def _set(self, branch: Branch, due: float, callback: Callable[..., Any], *args: Any) -> asyncio.TimerHandle:
        timer = Timer(branch, due, callback, args)
        timer.handle = untracked_call_at(due, self._when_due, timer)
        branch.timers = [*_pending(branch), timer]
        return timer.handle

    def _when_due(self, timer: Timer) -> None:
        if timer.pending and timer.due <= asyncio.get_running_loop().time() + 0.001:
            self._due.append(timer)
            if len(self._due) == 1:
                self._take_due()

    def _take_due(self) -> None:
        """Handle the due timers one at a time, so that the agent has reacted to each before the next fires."""
        execution, now = self._execution, asyncio.get_running_loop().time()
        while self._due and not self._agent_tasks.unsettled:
            timer = self._due.popleft()
            if not timer.pending:
                continue
            if execution.branches.closed:
                timer.fire()
            elif execution.replay.timer in (self._label(timer), _own_label(timer)):
                self.fire_recorded(timer)
            elif self.is_recorded(timer) or self._must_not_fire(timer):
                timer.held_back = True
                if not self._held:
                    untracked_call_at(now + _LOOK_AGAIN_AFTER, self._look_at_held)
                self._held.append(timer)
            elif timer.held_back and not timer.is_sleep and execution.replay.caught_up:
                # The timeout ran out during the replay. Start it again, so that the live calls get its full length.
                timer.held_back = False
                self.reset(timer, timer.length)
            else:
                self.fire(timer)
        if self._due:
            untracked_call_at(now, self._take_due)

    def _look_at_held(self) -> None:
        held, self._held = self._held, []
        for timer in held:
            self._when_due(timer)

    def _label(self, timer: Timer) -> str:
        branch = timer.branch
        if timer.is_sleep or not branch.awaited:
            return _own_label(timer)
        call, index = next(iter(branch.awaited)), _pending(branch).index(timer)
        return f"{call.id}<{list(self._agent_tasks.awaiting[call].lineage()).index(branch)}:{index}"


def _own_label(timer: Timer) -> str:
    """Sleeps in a row share one label, because a polling loop may go round more often in one execution than another."""
    return f"{timer.branch.name}:sleep" if timer.is_sleep else timer.id


def _pending(branch: Branch) -> list[Timer]:
    return [timer for timer in branch.timers if timer.pending]
