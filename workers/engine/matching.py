"""Gives each call its step id. Makes no request.

Calls with the same scope, name and plain arguments form a group, and are numbered in the order in which they are made.
Parallel branches may make them in another order on a replay. So the journal has a note of each such call, with its
branch and its details, which are digests of its other arguments.

A call with the branch and details of a note takes that note's id at once. Any other stays undecided until the other
branches have made their calls. A note is free until a call has taken its id.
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
_MOST_COMPARED = 8


@dataclass(frozen=True)
class _Unreadable:
    """A call with arguments whose data cannot be read, so that they can only be compared by identity."""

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
        """The number of each id that a call of this execution holds without a note."""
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
        """Attributes that have turned out to differ between executions, such as a token."""
        self._misplaced: set[tuple[str, str]] = set()
        """The group and details of each note whose id went to a call that exactly matched another note."""
        self._unreadable: defaultdict[tuple[str, str], deque[_Unreadable]] = defaultdict(
            lambda: deque(maxlen=_MOST_COMPARED)
        )

    def identify(self, kind: str, name: str, arguments: Arguments, branch: Branch | None = None) -> Call:
        place, groups = self._digests.place_and_groups(kind, name, arguments.texts)
        self._positions[place] += 1
        call = Call("", name, numbered(place, self._positions[place]))
        call.details = self._digests.details(arguments.digests) if arguments.digests else ""
        call.previous, call.by_order = branch.name if branch else None, arguments.by_order
        call.group = groups[0] if len(groups) == 1 else self._choose_group(call, groups)
        self._number(call)
        if self._free_notes(call):
            if note := self._plain_match(call, has_arguments=kind not in ("value", "sleep")):
                self._bind(call, note)
            elif self._own(call) or not self._is_recorded(call.id):
                call.undecided = True
                self._number(call)
        if arguments.unreadable:
            unreadable = _Unreadable(call, arguments.unreadable, branch, Branch.tick())
            self._unreadable[call.group, call.details].append(unreadable)
        return call

    def best_match(self, step: str, calls: Iterable[Call]) -> tuple[Call, str] | None:
        """The undecided call that is most like the recorded step, and how good the evidence for it is."""
        note = self._notes.get(step)
        if note is None or step not in self._free[note.group]:
            return None
        candidates = [call for call in calls if call.undecided and call.group.startswith(note.group)]
        if not candidates:
            return None
        call = min(candidates, key=lambda call: _distance(call, note))
        differing, own = differences(call.details, note.details), call.branch == note.branch
        if _distance(call, self._closest(call, self._free_notes(call))) < _distance(call, note):
            return call, "poor"
        if not own and note.branch in self._live_branches():
            return call, "poor"
        return call, "good" if differing <= self._changing else "fair" if own else "poor"

    def assign(self, step: str, call: Call) -> None:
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
        """Fix the call's id after the replay: either that of a call which had begun but not finished, or a new one."""
        self.adopt(call)
        if call.undecided:
            call.undecided = False
            self._number(call)

    def withdraw(self, step: str) -> None:
        """Let no call take the step's id, because its checkpoint has been given to a call of another group."""
        if note := self._notes.get(step):
            self._free[note.group].pop(step, None)

    def ambiguity(self, call: Call) -> str:
        """Why the call's result cannot be told from that of another call. Empty if it can."""
        unlike_its_note = call.id in self._notes and self._notes[call.id].details != call.details
        if (call.undecided or unlike_its_note) and (call.group[:GROUP_LENGTH], call.details) in self._misplaced:
            return f"The calls of step {quoted(call.name)} come in another order than before."
        similar = list(self._unreadable.get((call.group, call.details), ()))
        for place, later in enumerate(similar):
            for earlier in (
                similar[:place] if later.call is call else [each for each in similar[:place] if each.call is call]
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

    def _choose_group(self, call: Call, groups: list[str]) -> str:
        noted = [group for group in groups if self._free.get(group[:GROUP_LENGTH])]
        own = [group for group in noted if (group[:GROUP_LENGTH], call.branch) in self._by_branch]
        return (own or noted or groups)[0]

    def _plain_match(self, call: Call, has_arguments: bool) -> Called | None:
        """The note that is certainly this call's, if there is one."""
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
        """The free note of the call's group that was made in the same branch."""
        note = self._by_branch.get((call.group[:GROUP_LENGTH], call.branch)) if call.previous else None
        return note if note and note.step in self._free[note.group] else None

    def _exact(self, call: Call) -> Called | None:
        """The first free note of the call's group that has the same details."""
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
    """Details count for more than the branch, because tasks that share a queue may take other items on a replay."""
    differing = 0 if call.details == note.details else len(differences(call.details, note.details))
    return differing, call.branch != note.branch
