"""A second process that does two things that the worker's own threads cannot.

It sends heartbeats while a step holds the interpreter's lock, and it queues the worker's runs again if the worker is
killed. It is a fork of the worker, so it imports nothing and shares the worker's memory. It opens no connection until
it needs one.
"""

from __future__ import annotations

import gc
import logging
import multiprocessing
import os
import signal
import stat
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from layby.control.deployment import Deployment
from layby.control.ownership import takeover
from layby.errors import LaybyError

_CHECK_EVERY = 0.1
_LONGEST_HANDOVER = 10
_WARN_EVERY = 60
_FROZEN = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)

log = logging.getLogger("layby")


@dataclass
class FallbackJob:
    """A job that a thread of the worker does at an interval. The companion performs it while that thread is late."""

    every: float
    perform: Callable[[Deployment], object]

    def __post_init__(self) -> None:
        self._done_at = multiprocessing.RawValue("d", time.monotonic())
        self.performed_at = 0.0

    def done(self) -> None:
        """The worker's thread calls this after each round. The companion sees it through shared memory."""
        self._done_at.value = time.monotonic()

    @property
    def idle(self) -> float:
        """Seconds since the worker's own thread last did the job."""
        return float(time.monotonic() - self._done_at.value)


class Companion:
    def __init__(self, deployment: Callable[[], Deployment], member: str, fallback_jobs: Sequence[FallbackJob]) -> None:
        self._deployment = deployment
        self._member = member
        self._duties = fallback_jobs
        self._busy_timeout = deployment().settings.busy_timeout
        self._warn_after = min(deployment().settings.worker_timeout, self._busy_timeout / 2)
        self._next_warning = 0.0
        self._worker = os.getpid()
        self._pid = 0
        self._stopped = False
        self._lock = threading.Lock()

    def start(self) -> None:
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._run()
            except Exception:
                log.exception("The worker's companion process failed.")
            finally:
                os._exit(0)

    def restart_if_ended(self) -> None:
        with self._lock:
            if not self._stopped and self._has_ended():
                log.warning("The worker's companion process has ended, and is started again.")
                self.start()

    def stop(self) -> None:
        with self._lock, suppress(ChildProcessError):
            self._stopped = True
            if not self._has_ended():
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)

    def _has_ended(self) -> bool:
        try:
            return os.waitpid(self._pid, os.WNOHANG)[0] != 0
        except ChildProcessError:
            return True

    def _run(self) -> None:
        # A signal to the whole process group starts the worker's shutdown. Steps run on, so the companion must too.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
        # Garbage collection would write to the memory shared with the worker, and finalize the worker's objects.
        gc.freeze()
        _close_sockets()
        while os.getppid() == self._worker:
            for job in self._duties:
                self._perform_if_late(job)
            time.sleep(_CHECK_EVERY)
        self._hand_over()

    def _perform_if_late(self, job: FallbackJob) -> None:
        late = 2 * job.every < job.idle < self._busy_timeout
        if late and time.monotonic() - job.performed_at >= job.every:
            job.performed_at = time.monotonic()
            with suppress(LaybyError, OSError, psutil.Error):
                if psutil.Process(self._worker).status() not in _FROZEN:
                    job.perform(self._deployment())
                    self._warn(job.idle)

    def _warn(self, busy_for: float) -> None:
        if busy_for > self._warn_after and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARN_EVERY
            log.warning(
                "This worker has been busy for %.0fs, as when a step holds the interpreter's lock. "
                "After LAYBY_BUSY_TIMEOUT, which is %gs, it counts as silent and loses its runs.",
                busy_for,
                self._busy_timeout,
            )

    def _hand_over(self) -> None:
        # The alarm ends this process if a server hangs. The runs then move after the worker timeout.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_LONGEST_HANDOVER)
        try:
            takeover.sign_off(self._deployment(), self._member)
            log.warning("The worker has died. Its runs have been handed to other workers.")
        except LaybyError as problem:
            log.warning("The worker has died, and other workers must recover its runs. %s", problem)


def _close_sockets() -> None:
    """Close the inherited sockets, which would keep the worker's ports and connections open.

    Each descriptor is pointed at /dev/null and not freed, because an inherited socket object may still use its number.
    """
    with Path(os.devnull).open("r+b") as nothing:
        for descriptor in [int(each.name) for each in Path("/dev/fd").iterdir()]:
            with suppress(OSError):
                if descriptor > 2 and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    os.dup2(nothing.fileno(), descriptor)
