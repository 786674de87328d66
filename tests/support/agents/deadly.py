"""The agents of `chains`, and one whose step kills its process while the test holds the barrier "poison"."""

import os
import signal

from layby import Context
from tests.support.agents.chains import app, review, work  # noqa: F401
from tests.support.ledger import Ledger


def poison() -> str:
    ledger = Ledger()
    with ledger.step("poison"):
        ledger.barrier("before-poison")
        if ledger.is_held("poison"):
            os.kill(os.getpid(), signal.SIGKILL)
    return "harmless"


@app.agent(lane="review")
def deadly(ctx: Context) -> str:
    ctx.step("safe", work, "safe", 0)
    return ctx.step("poison", poison)
