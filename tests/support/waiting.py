"""Tests wait for a condition, never for a length of time."""

import time

PATIENCE = 45


def until(condition, what=None, timeout=PATIENCE):
    """Call `condition` until it returns a true value, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up after {timeout}s of waiting for {what or condition}."
        time.sleep(0.02)
    return value
