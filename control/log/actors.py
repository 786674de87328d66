"""Who performs an action and why, for the audit trail."""

from __future__ import annotations

import getpass
import logging
import socket
from dataclasses import dataclass
from typing import Any

from layby.checkpoints.names import quoted
from layby.control.log.control_log import Event
from layby.errors import BadInput

_LONGEST = {"reason": 2000, "by": 200}


def whoami() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def warn(note: str) -> None:
    """Log the note, if there is one. This is how the Python API reports an action that changed nothing."""
    if note:
        logging.getLogger("layby").warning("%s", note)


@dataclass(frozen=True)
class Actor:
    by: str = ""
    reason: str = ""
    audited: bool = True
    """False to record no event: when no operator is acting, or one event already covers many runs."""

    def __post_init__(self) -> None:
        for name, longest in _LONGEST.items():
            text = getattr(self, name)
            if not isinstance(text, str):
                raise BadInput(f"The {name} must be text, not {quoted(text)}.")
            if len(text) > longest:
                raise BadInput(f"The {name} has {len(text)} characters, and the limit is {longest}.")
            object.__setattr__(self, name, text.encode(errors="replace").decode())
        object.__setattr__(self, "by", self.by or whoami())

    def event(self, at: float, action: str, **fields: Any) -> Event:
        return Event(at=at, by=self.by, reason=self.reason, action=action, **fields)
