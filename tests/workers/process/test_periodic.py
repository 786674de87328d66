import queue
import threading

import pytest

from layby.errors import Unavailable
from layby.workers.process.periodic import Periodic
from tests.support.waiting import PATIENCE, until

NEVER = 3600


@pytest.fixture
def start():
    started = []

    def start(work, wait, **options):
        started.append(Periodic("test", "The test's job", work, wait, **options))
        started[-1].start()
        return started[-1]

    yield start
    for periodic in started:
        periodic.stop(PATIENCE)


def test_rounds_repeat_until_the_thread_is_stopped(start):
    calls = []
    periodic = start(lambda: calls.append(threading.current_thread()), 0.001)
    until(lambda: periodic.rounds >= 3)
    periodic.stop(PATIENCE)
    assert not calls[0].is_alive()
    assert len(calls) == periodic.rounds


def test_wake_and_stop_both_end_the_wait(start):
    calls = []
    periodic = start(lambda: calls.append(threading.current_thread()), NEVER)
    until(lambda: periodic.rounds == 1)
    periodic.wake()
    until(lambda: periodic.rounds == 2)
    periodic.stop(PATIENCE)
    assert not calls[0].is_alive()
    assert periodic.rounds == 2


def test_wakes_during_a_round_cause_one_more_round(start):
    working, finish = threading.Event(), threading.Event()
    periodic = start(lambda: (working.set(), finish.wait(PATIENCE)), NEVER)
    assert working.wait(PATIENCE)
    periodic.wake()
    periodic.wake()
    finish.set()
    until(lambda: periodic.rounds >= 2)
    periodic.stop(PATIENCE)
    assert periodic.rounds == 2


def test_stop_gives_up_on_a_round_that_hangs(start):
    working, finish = threading.Event(), threading.Event()
    periodic = start(lambda: (working.set(), finish.wait(PATIENCE)), NEVER)
    assert working.wait(PATIENCE)
    periodic.stop(0.01)
    assert periodic.rounds == 0
    finish.set()


def test_a_lasting_problem_is_reported_once_and_every_bug_is_logged(start, caplog):
    errors, problems = queue.SimpleQueue(), []

    def work():
        if error := errors.get(timeout=PATIENCE):
            raise error

    def is_failing_after(error):
        before = periodic.rounds
        errors.put(error)
        periodic.wake()
        until(lambda: periodic.rounds > before)
        return periodic.failing

    periodic = start(work, NEVER, on_problem=problems.append)
    down, full, bug = Unavailable("down"), Unavailable("full"), KeyError("bug")
    failing = [is_failing_after(error) for error in (down, down, full, None, full, bug, bug, None)]
    errors.put(None)

    assert problems == ["down", "full", "full"]
    assert failing == [False, False, False, False, False, True, True, False]
    logged = [(record.getMessage(), record.exc_info[1]) for record in caplog.records]
    assert logged == [("The test's job failed, and goes on.", bug)] * 2
