"""The agents of `steered_store/`, and how it was made: python -m tests.system.formats.format1.steered FOLDER

Like `store/`, it stands for what users have stored, and is never made again.
"""

import sys
from contextlib import suppress
from unittest.mock import patch

from layby import Layby, Step
from layby.checkpoints.format import bundles
from tests.support.inline import work
from tests.system.formats.format1.make import main


def agents_of(app, calls):
    def double(name: str, number: int) -> int:
        calls.append(name)
        return 2 * number

    def doubling(ctx, number: int) -> int:
        for name in "abc":
            number = ctx.step(name, double, name, number)
        ctx.wait_for("go")
        return ctx.step(Step("send", once=True), double, "send", number)

    return app.agent(lane="main")(doubling), app.agent(lane="main", name="quick", durability="buffered")(doubling)


def make(clock):
    app = Layby()
    doubling, quick = agents_of(app, [])
    original = doubling.options(run_id="original").start(1)
    original.signal("go")
    work(app)
    original.fork("b", result=10, run_id="fork").signal("go")
    quick.options(run_id="buffered").start(2)
    work(app)
    with patch.object(bundles, "FEWEST_PAGES", 3):
        doubling.options(run_id="bundled").start(3)
        work(app)
    stepped = doubling.options(run_id="stepped").start(4)
    stepped.pause("looks wrong")
    app.lane("main").limit(concurrency=5, rate=1000)
    app.pause_all("freeze", hold="release")
    app.lane("main").resume(hold="release")
    with suppress(TimeoutError):
        stepped.step(timeout=0)


if __name__ == "__main__":
    main(sys.argv[1], make)
