"""One deployment under load, from the boot of its workers to their graceful end."""

import os
import secrets
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from layby import PauseUnconfirmed, Unavailable
from tests.support import ledger
from tests.support.fleet import ROOT, Fleet
from tests.support.servers import BUCKET, RedisServer
from tests.system.chaos.hosts import Host
from tests.system.chaos.load import Load
from tests.system.chaos.record import Tail, note

HOSTS = {"host1": "threads", "host2": "prefork", "host3": "threads"}


class World:
    patience = 90
    """Seconds after which something that must happen is taken not to."""

    def __init__(self, folder, options, s3):
        self.folder = folder
        self.options = options
        self.s3 = s3
        self.redis = None
        self.release = 0
        self.store_fault = lambda method: None
        self.cleanup = ExitStack()

    def open(self):
        self.folder.mkdir()
        settings = {
            "LAYBY_HOME": self.folder / "home",
            "LAYBY_WORKER_TIMEOUT": self.options.worker_timeout,
            "PYTHONPATH": ROOT,
            ledger.VARIABLE: self.folder / "ledger",
        }
        if self.s3:
            self.redis = self.cleanup.enter_context(RedisServer(self.folder / "redis"))
            self.redis.client().save()
            settings["LAYBY_BROKER_URL"] = self.redis.url
            settings["LAYBY_STORE_URL"] = f"s3://{BUCKET}/{secrets.token_hex(6)}"
            settings["AWS_ENDPOINT_URL"] = self.s3.endpoint
        self.cleanup.enter_context(patch.dict(os.environ, {name: str(value) for name, value in settings.items()}))
        self.fleet = Fleet(self.folder, self.redis, self.s3)
        self.ledger, self.tail = self.fleet.ledger, Tail(self.fleet.ledger)
        self.agents = self.fleet.load("tests.system.chaos.agents")
        self.deployment = self.fleet.deployment()
        self.hosts = {name: Host(self, name, pool) for name, pool in HOSTS.items()}
        self.load = Load(self)
        self.cleanup.callback(lambda: [worker.kill() for worker in self.fleet.workers])
        self._stop_supervising = self._keep_doing(lambda: [host.supervise() for host in self.hosts.values()])
        for host in self.hosts.values():
            host.ready_worker()
        self._stop_tending = self._keep_doing(self.load.tend)

    def settle(self):
        """With the faults over, every run must end and every worker must still stop gracefully."""
        self.load.flowing = False
        self.eventually(lambda: not self.load.open, self.patience)
        self._stop_tending()
        # The last round of tending may have started a run.
        self.eventually(lambda: self.load.tend() or not self.load.open, self.patience / 3)
        self.load.give_up()
        for host in self.hosts.values():
            host.ready_worker()
        self._stop_supervising()
        for thread in [in_background(lambda host=host: host.stop(replace=False)) for host in self.hosts.values()]:
            thread.join()

    def insist(self, call):
        """Repeat a call through outages, as its errors invite."""
        deadline = time.monotonic() + self.patience
        while True:
            try:
                return call()
            except (Unavailable, PauseUnconfirmed):
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    @staticmethod
    def eventually(condition, seconds):
        """The condition's first true value, or its last if time runs out."""
        deadline = time.monotonic() + seconds
        while not (value := condition()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return value

    @contextmanager
    def snare(self, name, seconds=None):
        """Stop steps half-way, so that a fault finds one in flight. Gives its name, or None if none came."""
        earlier = len(self.tail.events("caught", snare=name))
        # Other faults can keep every step away, and they cannot when faults come one at a time.
        seconds = seconds or (self.patience if self.options.at_once == 1 else 1)
        self.ledger.hold(name)
        try:
            caught = self.eventually(lambda: self.tail.events("caught", snare=name)[earlier:], seconds)
            yield caught[0]["name"] if caught else None
        finally:
            self.ledger.release(name)

    def _keep_doing(self, chore):
        over = threading.Event()

        def loop():
            while not over.wait(0.2):
                chore()

        def stop():
            over.set()
            thread.join()

        thread = in_background(loop)
        self.cleanup.callback(stop)
        return stop


def in_background(job):
    """Whatever goes wrong in the job is put before the judge."""

    def run():
        try:
            job()
        except Exception:
            note("trouble", what=traceback.format_exc())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
