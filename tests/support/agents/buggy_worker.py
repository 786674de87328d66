"""The agents of `chains`, on a worker that raises while the test holds the barrier "dispatcher" or "rebuild"."""

from unittest import mock

from layby.control.state import rebuild
from layby.workers.process.dispatcher import Dispatcher
from tests.support.agents.chains import app, review  # noqa: F401
from tests.support.ledger import Ledger


def _fail_if_held(name):
    if (ledger := Ledger()).is_held(name):
        ledger.write("failed", part=name)
        raise RuntimeError(f"a bug in the {name}")


def _fill_slots(self, real=Dispatcher._fill_slots):
    _fail_if_held("dispatcher")
    real(self)


def _ready(deployment, *, with_finished=False, real=rebuild.ready):
    if with_finished:
        _fail_if_held("rebuild")
    return real(deployment, with_finished=with_finished)


mock.patch.object(Dispatcher, "_fill_slots", _fill_slots).start()
mock.patch.object(rebuild, "ready", _ready).start()
# So that even one finished run is left to the rebuild in the background.
mock.patch.object(rebuild, "_FEW_FINISHED", 0).start()
