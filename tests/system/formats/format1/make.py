"""How `store/` was made: python -m tests.system.formats.format1.make FOLDER

Never make it again to get a test to pass. It stands for what users have stored, and a new format gets a new folder.
"""

import os
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from unittest.mock import patch

from layby.checkpoints.values.payloads import Keyring
from layby.control.ownership import takeover
from layby.control.rules import holds
from tests.support import ledger
from tests.support.inline import work
from tests.system.model.servers import SteeredCoordinator

# Long ago, so that the short timers are due whenever the sample is opened.
NEW_YEAR_2020 = 1_577_836_800


def make(clock):
    from tests.system.formats.format1 import agents

    app = agents.app
    deployment = app._deployment()
    both_items = threading.Barrier(2, lambda: holds.pause(deployment, ["wide"]))

    def interfere(run_id, label):
        if label in ("caught", "call") or (run_id, label) == ("failed", "check"):
            raise ValueError("out of order")
        if label == "scoped":
            holds.pause(deployment, ["held"], reason="bad prompt")
        if run_id == "parallel":
            both_items.wait()
        if label == "pay":
            takeover.orphan(deployment, deployment.coordinator.get([run_id]))
            takeover.recover_orphans(deployment)

    def start(run_id, agent, *arguments):
        run = agent.options(run_id=run_id).start(*arguments)
        work(app)
        return run

    agents.interfere = interfere
    start("expired", agents.leased)
    clock.skip(200)
    start("completed", agents.plain, "done")
    start("failed", agents.plain, "mended")
    start("cancelled", agents.asking, "unwanted").cancel()
    start("paused", agents.varied)
    start("in-doubt", agents.careful)
    start("timer", agents.sleeper, 3600)
    start("far-timer", agents.sleeper, agents.AGES.total_seconds())
    start("backoff", agents.stubborn)
    start("signal", agents.asking, "question").signal("second", "early")
    start("compressed", agents.asking, "long " * 2000).signal("second", "early")
    start("parent", agents.parent)
    with patch.object(deployment, "keyring", Keyring([bytes(32)])):
        start("encrypted", agents.asking, "confidential").signal("second", "confidential too")
    start("parallel", agents.parallel)
    holds.resume(deployment, ["wide"])
    agents.plain.options(run_id="Queued").start("new")


def main(folder, make=make):
    if Path(folder).exists():
        sys.exit(f"{folder} exists. Name a new folder.")
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, {"LAYBY_HOME": home, "LAYBY_STORE_URL": folder, ledger.VARIABLE: home}, clear=True),
        # Nothing of this machine goes into the sample.
        patch("getpass.getuser", lambda: "operator"),
        patch("socket.gethostname", lambda: "example"),
        patch("traceback.format_exception", traceback.format_exception_only),
    ):
        clock = SteeredCoordinator(Path(home) / "coordinator.db")
        clock.skip(NEW_YEAR_2020 - clock.snapshot().now)
        make(clock)


if __name__ == "__main__":
    main(sys.argv[1])
