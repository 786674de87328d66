"""Makes decisions on one run, such as two answers to an approval, race in a chosen order."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from layby import Conflict
from layby.control.runs.decisions import Inbox


def at_once(*actions):
    """Let every action pass its check for conflicts before any of them writes. Returns each `Conflict`, or None."""
    checked, append, waited = threading.Barrier(len(actions)), Inbox.append, set()

    def append_together(inbox, message):
        if inbox not in waited:
            waited.add(inbox)
            checked.wait(30)
        return append(inbox, message)

    def refusal(action):
        try:
            action()
        except Conflict as conflict:
            return conflict

    with mock.patch.object(Inbox, "append", append_together), ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(refusal, actions))


def before_the_write(action):
    """Run `action` between the next decision's check and its write."""
    append, pending = Inbox.append, [action]

    def append_late(inbox, message):
        while pending:
            pending.pop()()
        return append(inbox, message)

    return mock.patch.object(Inbox, "append", append_late)
