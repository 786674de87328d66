"""One call of an agent, as the engine knows it."""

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
    """The same for calls with the same scope, name and plain arguments. They are numbered to give their ids."""
    details: str = ""
    """Digests of the data in its other arguments."""
    previous: Previous | None = None
    """What came before it in its branch. None on a thread that the agent has started."""
    by_order: bool = False
    """It is told from equal calls by its order alone."""
    undecided: bool = False
    """The journal has calls of its group, and it is not yet known whether this is one of them."""
    noted: bool = False
    """The journal has its branch and details, or will have them with the next write."""
    lead: float = 0

    @property
    def branch(self) -> str:
        return str(self.previous or "")


@dataclass(frozen=True)
class Previous:
    """Names a branch by its last call. A task that has made none has its creator's name, and a number."""

    call: Call | None
    tasks: str = ""

    def __str__(self) -> str:
        return (self.call.id if self.call else "start") + self.tasks
