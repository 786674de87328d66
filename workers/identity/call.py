"""One call that an agent makes on its context, such as a step or a wait, and what identifies it on a replay."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(eq=False)
class Call:
    id: str
    """It may change while the call is `undecided`."""
    name: str
    position: str
    """The same for the call at the same place in the agent, whatever its arguments."""
    group: str = ""
    """Shared by calls with the same scope, name and plain arguments. An id is made from the group and a number."""
    details: str = ""
    """Digests of the arguments that are not plain data."""
    previous: Previous | None = None
    """The call before this one in the same branch. None on a thread that the agent has started."""
    by_order: bool = False
    """True if only its order, and not its branch, distinguishes it from equal calls."""
    undecided: bool = False
    """The journal has calls of its group, and it is not yet known whether this is one of them."""
    noted: bool = False
    """The journal has its branch and details, or will have them with the next write."""
    lead: float = 0
    """Seconds since its branch was last active, which it spent outside Layby. Set only among parallel branches."""

    @property
    def branch(self) -> str:
        return str(self.previous or "")


@dataclass(frozen=True)
class Previous:
    """A branch's name, which is its last call. A task that has made no call has its creator's name plus a number."""

    call: Call | None
    tasks: str = ""

    def __str__(self) -> str:
        return (self.call.id if self.call else "start") + self.tasks
