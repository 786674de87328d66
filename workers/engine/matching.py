"""Gives each call its step id. Pure.

Calls with equal plain arguments form a group, and are numbered in the order in which they are made. Parallel branches
may come in another order on a replay, so the journal notes the branch and the other data of each call. A call that
has both in common with a note takes its id at once. Any other is undecided until the rest have had their chance.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from layby.checkpoints.format.history import History
from layby.checkpoints.format.records import Called
from layby.checkpoints.names import quoted
from layby.workers.concurrency.agent_tasks import Branch
from layby.workers.engine.step_ids import Digests, differences, numbered, overlap
from layby.workers.identity.arguments import Arguments
from layby.workers.identity.call import Call

GROUP_LENGTH = 16
_MOST_RIVALS = 8


@dataclass(frozen=True)
class _Unreadable:
    call: Call
    objects: Sequence[Any]
    branch: Branch | None
    moment: int


class Matcher:
    def __init__(self, salt: bytes, history: History, live_branches: Callable[[], Collection[str]] = set) -> None:
        self._digests = Digests(salt)
        self._history = history
        self._live_branches = live_branches
        self._positions: Counter[str] = Counter()
        self._lowest: dict[str, int] = {}
        self._numbers: dict[str, int] = {}
        """The ids that calls of this pass hold without a note."""
        self._notes = {step: note for step, note in history.branches.called.items() if note.group}
        self._rank = {step: rank for rank, step in enumerate(self._notes)}
        self._free: defaultdict[str, dict[str, Called]] = defaultdict(dict)
        self._by_branch: dict[tuple[str, str], Called] = {}
        self._by_details: defaultdict[tuple[str, str], list[Called]] = defaultdict(list)
        for note in self._notes.values():
            self._free[note.group][note.step] = note
            self._by_branch[note.group, note.branch] = note
            self._by_details[note.group, note.details].append(note)
        self._changing: set[str] = set()
        """Attributes that have turned out to differ on this pass, such as a token."""
        self._misplaced: set[tuple[str, str]] = set()
        """The groups and details of notes that went to a call which was just like another note."""
        self._unreadable: defaultdict[tuple[str, str], deque[_Unreadable]] = defaultdict(
            lambda: deque(maxlen=_MOST_RIVALS)
        )

    def identify(self, kind: str, name: str, arguments: Arguments, branch: Branch | None = None) -> Call:
        place = self._digests.place(kind, name)
        self._positions[place] += 1
        call = Call("", name, numbered(place, self._positions[place]))
        call.details = self._digests.details(arguments.digests)
        call.previous, call.by_order = branch.name if branch else None, arguments.by_order
        call.group = self._group(call, [self._digests.group(kind, name, text) for text in arguments.texts])
        self._number(call)
        if self._free_notes(call):
            if note := self._plain_match(call, has_arguments=kind not in ("value", "sleep")):
                self._bind(call, note)
            elif self._own(call) or not self._is_recorded(call.id):
                call.undecided = True
                self._number(call)
        if arguments.unreadable:
            row = _Unreadable(call, arguments.unreadable, branch, Branch.tick())
            self._unreadable[call.group, call.details].append(row)
        return call

    def claimant(self, step: str, calls: Iterable[Call]) -> tuple[Call, str] | None:
        """The undecided call that is most like the recorded step, and how good the evidence for it is."""
        note = self._notes.get(step)
        if note is None or step not in self._free[note.group]:
            return None
        rivals = [call for call in calls if call.undecided and call.group.startswith(note.group)]
        if not rivals:
            return None
        call = min(rivals, key=lambda call: _distance(call, note))
        differing, own = differences(call.details, note.details), call.branch == note.branch
        if _distance(call, self._closest(call, self._free_notes(call))) < _distance(call, note):
            return call, "poor"
        if not own and note.branch in self._live_branches():
            return call, "poor"
        return call, "good" if differing <= self._changing else "fair" if own else "poor"

    def give(self, step: str, call: Call) -> None:
        note = self._notes[step]
        if note.details != call.details and self._exact(call):
            self._misplaced.add((note.group, note.details))
        self._changing |= differences(call.details, note.details)
        self._bind(call, note)

    def adopt(self, call: Call, *, expected: bool = False) -> None:
        """Match the call without waiting for others, if it fits a note. `expected` says that it should have one."""
        own, cancelled = self._own(call), self._history.branches.cancelled
        notes = [note for note in self._free_notes(call) if note is own or expected or note.step not in cancelled]
        if notes:
            note = own if own and own.details == call.details else self._closest(call, notes)
            # The branch of a call from a thread is not known.
            alike = note.details == call.details or (not note.branch and overlap(note.details, call.details))
            if own or expected or alike:
                self._changing |= differences(call.details, note.details)
                self._bind(call, note)

    def decide(self, call: Call) -> None:
        """The replay is over, so the call is either one that had begun, or a new one."""
        self.adopt(call)
        if call.undecided:
            call.undecided = False
            self._number(call)

    def withdraw(self, step: str) -> None:
        """The step's checkpoint has gone to a call of another group."""
        if note := self._notes.get(step):
            self._free[note.group].pop(step, None)

    def doubt(self, call: Call) -> str:
        """Why the journal cannot say which result is the call's, if it cannot."""
        unlike_its_note = call.id in self._notes and self._notes[call.id].details != call.details
        if (call.undecided or unlike_its_note) and (call.group[:GROUP_LENGTH], call.details) in self._misplaced:
            return f"The calls of step {quoted(call.name)} come in another order than before."
        entries = list(self._unreadable.get((call.group, call.details), ()))
        for place, later in enumerate(entries):
            for earlier in (
                entries[:place] if later.call is call else [each for each in entries[:place] if each.call is call]
            ):
                others = [one for one, other in zip(earlier.objects, later.objects, strict=False) if one is not other]
                parallel = Branch.are_parallel(earlier.branch, earlier.moment, later.branch)
                if others and parallel and not self._came_as_before(earlier.call, later.call):
                    return (
                        f"Parallel calls of step {quoted(call.name)} differ only in an argument that cannot be "
                        f"compared, of the type {type(others[0]).__name__}."
                    )
        return ""

    def _came_as_before(self, earlier: Call, later: Call) -> bool:
        notes = [(call, self._notes[call.id]) for call in (earlier, later) if call.id in self._notes]
        in_order = self._rank.get(earlier.id, math.inf) <= self._rank.get(later.id, math.inf)
        return in_order and all(call.branch and call.branch == note.branch for call, note in notes)

    def _group(self, call: Call, groups: list[str]) -> str:
        if len(groups) == 1:
            return groups[0]
        noted = [group for group in groups if self._free.get(group[:GROUP_LENGTH])]
        own = [group for group in noted if (group[:GROUP_LENGTH], call.branch) in self._by_branch]
        return (own or noted or groups)[0]

    def _plain_match(self, call: Call, has_arguments: bool) -> Called | None:
        own, exact = self._own(call), self._exact(call)
        if own and own.details == call.details:
            return own
        if own:
            return own if not exact and differences(call.details, own.details) <= self._changing else None
        if not exact or not call.previous:
            return exact
        only = has_arguments and len(self._by_details[exact.group, exact.details]) == 1
        return exact if only and exact.branch not in self._live_branches() else None

    def _free_notes(self, call: Call) -> Collection[Called]:
        return self._free.get(call.group[:GROUP_LENGTH], {}).values()

    def _own(self, call: Call) -> Called | None:
        note = self._by_branch.get((call.group[:GROUP_LENGTH], call.branch)) if call.previous else None
        return note if note and note.step in self._free[note.group] else None

    def _exact(self, call: Call) -> Called | None:
        notes = self._by_details.get((call.group[:GROUP_LENGTH], call.details), ())
        return next((note for note in notes if note.step in self._free[note.group]), None)

    def _closest(self, call: Call, notes: Iterable[Called]) -> Called:
        return min(notes, key=lambda note: _distance(call, note))

    def _bind(self, call: Call, note: Called) -> None:
        self._release(call)
        del self._free[note.group][note.step]
        call.id, call.undecided, call.noted = note.step, False, True

    def _number(self, call: Call) -> None:
        """Give the call the first id of its group that is neither noted nor held."""
        self._release(call)
        number = self._lowest.get(call.group, 1)
        while (step := numbered(call.group, number)) in self._notes or step in self._numbers:
            number += 1
        self._lowest[call.group] = number
        while call.undecided and (step in self._notes or step in self._numbers or self._is_recorded(step)):
            step = numbered(call.group, number := number + 1)
        call.id, self._numbers[step] = step, number

    def _release(self, call: Call) -> None:
        if number := self._numbers.pop(call.id, 0):
            self._lowest[call.group] = min(number, self._lowest[call.group])

    def _is_recorded(self, step: str) -> bool:
        history = self._history
        return any(
            step in each for each in (history.checkpoints, history.waits, history.attempts, history.branches.cancelled)
        )


def _distance(call: Call, note: Called) -> tuple[int, bool]:
    """Data counts for more than the branch, because tasks that share a queue may take other items on a replay."""
    return 0 if call.details == note.details else len(
        differences(call.details, note.details)
    ), call.branch != note.branch
