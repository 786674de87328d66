"""The agents of `chains`, on a worker whose loops each get stuck while the test holds the barrier of that name."""

from unittest import mock

from layby.workers.celery_plugin.consumer import LaneConsumer
from layby.workers.process.dispatcher import Dispatcher
from layby.workers.process.heartbeat import Heartbeat
from tests.support.agents.chains import app, review  # noqa: F401
from tests.support.ledger import Ledger

LOOPS = {
    "heartbeat": (Heartbeat, "_beat"),
    "dispatcher": (Dispatcher, "_fill_slots"),
    "celery": (LaneConsumer, "_reconcile"),
}


def _sticking(name, method):
    def wrapped(self):
        if (ledger := Ledger()).is_held(name):
            ledger.write("stuck", loop=name)
            ledger.barrier(name)
        method(self)

    return wrapped


for _name, (_owner, _method) in LOOPS.items():
    mock.patch.object(_owner, _method, _sticking(_name, getattr(_owner, _method))).start()
