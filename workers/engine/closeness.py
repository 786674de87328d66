"""Which call goes with which note when their details are not equal.

The number of attributes that differ proves nothing, since one array matters more than any number of counters. One
pairing beats another only if it agrees wherever the other does, among the attributes of the most telling role in which
the two differ.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from layby.checkpoints.format.records import Called
from layby.workers.engine.step_ids import PATH_LENGTH, differences
from layby.workers.identity.call import Call
from layby.workers.identity.object_data import Part, Role

Parts = Mapping[str, Part]
"""A call's parts, each under the text that stands for it in the call's details."""


@dataclass(frozen=True)
class Pairing:
    call: Call
    note: Called
    differing: Mapping[str, Role]
    """The paths at which the call differs from the note."""

    @classmethod
    def of(cls, call: Call, parts: Parts, note: Called, ignored: Collection[str] = ()) -> Pairing:
        roles = {detail[:PATH_LENGTH]: part.role for detail, part in parts.items()}
        paths = differences(call.details, note.details).difference(ignored)
        return cls(call, note, {path: roles.get(path, Role.CLIENT) for path in paths})

    @property
    def same_branch(self) -> bool:
        """False for a call from a thread, whose branch is not known."""
        return bool(self.note.branch) and self.call.branch == self.note.branch

    def conflict(self, other: Pairing) -> Role | None:
        """The role in which each pairing agrees at some attribute where the other does not, if that role decides."""
        mine = [role for path, role in self.differing.items() if path not in other.differing]
        theirs = [role for path, role in other.differing.items() if path not in self.differing]
        return min(mine) if mine and theirs and min(mine) == min(theirs) else None


def closest(pairings: Sequence[Pairing]) -> tuple[Pairing, list[Pairing]]:
    """The best pairing, and those that the data supports just as well.

    Details count for more than the branch, because tasks that share a queue may take other items on a replay.
    """
    best = min(pairings, key=lambda each: ([*map([*each.differing.values()].count, Role)], not each.same_branch))
    # Where only the state of clients conflicts, the branch decides.
    best = next((each for each in pairings if each.same_branch and best.conflict(each) is Role.CLIENT), best)
    return best, [each for each in pairings if best.conflict(each) in (Role.DATA, Role.CONTEXT)]


def shared_state(calls: Sequence[Parts]) -> set[str]:
    """The paths at which all the calls have the very same object, and it has changed between them.

    Such an attribute, like the request counter of a shared client, shows only the order in which the calls came.
    """
    first, *others = ({detail[:PATH_LENGTH]: (detail, part.owner) for detail, part in each.items()} for each in calls)
    return {
        path
        for path, (detail, owner) in first.items()
        if owner is not None
        and all(path in each and each[path][1] is owner for each in others)
        and any(each[path][0] != detail for each in others)
    }
