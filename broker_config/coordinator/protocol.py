"""What a coordinator must do. It offers atomic operations, and `control` and `workers` hold the policy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from layby.broker_config.coordinator.data import (
    Change,
    Commit,
    Exemption,
    Member,
    Rules,
    RunCounts,
    RunRow,
    Snapshot,
    TaskReport,
    Verdict,
    View,
)


class Coordinator(Protocol):
    """Each method is atomic, and raises `Unavailable` when the server does not answer."""

    @property
    def location(self) -> str: ...

    @property
    def failures(self) -> int:
        """How many calls have failed in this process. A change means that we may have missed something."""

    def snapshot(self) -> Snapshot: ...

    def publish(self, generation: str, name: str, number: int, fact: str, rules: Rules | None = None) -> bool:
        """Set a fact, and with it the rules, unless one with this number or higher is set.

        False if `generation` is over. The fact "ready" opens the gates.
        """

    def lock(self, name: str, holder: str, seconds: float) -> bool:
        """Take or extend a lock. It only saves duplicate work: nothing may rely on it for safety."""

    def get(self, ids: Sequence[str]) -> list[RunRow | None]: ...

    def swap(self, changes: Sequence[Change], generation: str = "") -> list[bool]:
        """Compare and set each entry. With `generation`, nothing changes once that one is over.

        An owner that is not a member becomes one, so that its silence is noticed.
        """

    def find(self, view: View, key: str = "", limit: int = 100_000) -> list[RunRow]:
        """An owner's runs, those whose timer is due, or a lane's with leases, lost steps or a wait for a signal.

        Timers and leases come soonest first, the others oldest first.
        """

    def page(self, lanes: Sequence[str], states: Sequence[str], before: float, limit: int) -> list[RunRow]:
        """Runs created at or before a time, newest first; among equals, the highest id first."""

    def run_counts(self) -> RunCounts: ...

    def claim(
        self,
        owner: str,
        worker: str,
        token: str,
        queues: Sequence[tuple[str, str]],
        limit: int,
        urgent_only: bool = False,
        generation: str = "",
    ) -> list[RunRow]:
        """Own up to `limit` of the lowest-ranked runs in these (lane, queue) pairs.

        Each gets `token`, a dot and its id as token. A lane that is held, or has its most running, yields only
        ranks below 0, as all do with `urgent_only`. They are returned oldest first. `token` must be new each time.
        With `generation`, it takes nothing once that one is over.
        """

    def gate(
        self,
        run_id: str,
        token: str,
        mail: int,
        flights: str,
        if_open: str,
        exempt: Exemption = "",
        commit: Commit | None = None,
    ) -> tuple[Verdict, int]:
        """Check readiness, ownership, unread mail, holds and limits, in that order.

        "crowded": the lane's most running are all older than this run. "paced": it has a rate, so `take_turn` first.
        The number is 0 with "rebuilding" and "not_owner", the caller's own with "open", and else the entry's `mail`.
        The owner's steps in flight become `if_open` if the verdict is "open", else `flights`.
        The `commit` is kept unless the verdict is "rebuilding" or "not_owner".
        """

    def buffer(self, run_id: str) -> list[str]:
        """The texts committed for a run, in order."""

    def take_turn(self, lane: str, longest_wait: float) -> float:
        """The seconds until the lane's rate allows another step. Up to `longest_wait`, that turn is the caller's."""

    def beat(self, member: str, info: str) -> dict[str, str]:
        """Record a heartbeat. Returns the member's runs, as id to token."""

    def members(self, seen_by: float = math.inf) -> list[Member]:
        """Those last heard of at that time or before."""

    def retire(self, member: str) -> None:
        """Forget a member, unless it owns a run."""

    def report_tasks(
        self, member: str, number: int, running: Mapping[str, str], if_open: Mapping[str, str]
    ) -> list[str] | None:
        """The gate for plain tasks. For each lane in `running`, replace the member's report, unless that is newer.

        A lane that is not held gets its text from `if_open`, if it has one there, and is returned. While the state is
        not ready, none is open and the answer is None. Whoever reports becomes a member.
        """

    def task_reports(self, lane: str, keep_lost: float) -> list[TaskReport] | None:
        """Those that are not empty, or None while the state is not ready. Lost ones last for `keep_lost` seconds."""

    def remind(self, add: Sequence[str] = (), remove: Sequence[str] = (), delay: float = 0) -> None:
        """Set reminders, or put them off, until `delay` from now; and drop others."""

    def reminders(self, limit: int) -> list[str]:
        """The reminders that are due."""

    def count(self, amounts: Mapping[str, float]) -> None:
        """Add to counters."""

    def counters(self) -> dict[str, float]: ...

    def keep(self, texts: Mapping[str, str], seconds: float) -> None:
        """Cache texts for a while."""

    def recall(self, keys: Sequence[str]) -> list[str | None]: ...
