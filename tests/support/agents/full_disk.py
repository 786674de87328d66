"""The agents of `chains`, on a worker whose disk is full while the test holds the barrier "disk"."""

import errno
import os
import sys
from unittest import mock

from tests.support.agents.chains import app, review  # noqa: F401
from tests.support.ledger import Ledger

real_fsync = os.fsync


def fsync(descriptor):
    if Ledger().is_held("disk"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    real_fsync(descriptor)


if "worker" in sys.argv:
    mock.patch.object(os, "fsync", fsync).start()
