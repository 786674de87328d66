"""The atomic methods of both coordinators, raced by several threads in each of several processes."""

import itertools
import multiprocessing
import secrets
from concurrent.futures import ThreadPoolExecutor

from layby.broker_config.coordinator.data import Change, Verdict
from tests.broker_config.coordinator.shorthand import add, claim, hold, ids, made_ready, row
from tests.support.waiting import PATIENCE, until

PROCESSES, THREADS = 3, 2
RACERS = PROCESSES * THREADS


def race(racer):
    """The result of `racer(number)` for each racer. The processes are forked with clients open, as in prefork."""
    context = multiprocessing.get_context("fork")
    together, results = context.Barrier(RACERS), context.Queue()

    def thread(number):
        together.wait(PATIENCE)
        return racer(number)

    def process(first):
        try:
            with ThreadPoolExecutor(THREADS) as pool:
                results.put(list(pool.map(thread, range(first, first + THREADS))))
        except BaseException as error:
            results.put(repr(error))

    children = [context.Process(target=process, args=[first]) for first in range(0, RACERS, THREADS)]
    for child in children:
        child.start()
    try:
        reports = [results.get(timeout=PATIENCE) for _ in children]
    finally:
        for child in children:
            child.kill()
            child.join()
    assert all(isinstance(report, list) for report in reports), reports
    return list(itertools.chain(*reports))


def test_clients_that_start_together_agree_on_the_generation(connect):
    assert len(set(race(lambda _: connect().snapshot().generation))) == 1


def test_each_run_is_claimed_by_exactly_one_racer(connect):
    coordinator = made_ready(connect())
    runs = [row(f"run{number}", rank=number) for number in range(1, 301)]
    add(coordinator, *runs)

    def take_all(number):
        taken = []
        while got := claim(coordinator, 2, f"w{number}", secrets.token_hex(8)):
            taken += ids(got)
        return taken

    assert sorted(itertools.chain(*race(take_all))) == sorted(ids(runs))


def test_racing_swaps_lose_no_update(connect):
    coordinator = connect()
    add(coordinator, row("run"))

    def count_up(_):
        wins = 0
        while wins < 30:
            [old] = coordinator.get(["run"])
            new = row("run", mail=old.mail + 1, revision=secrets.token_hex(8))
            wins += coordinator.swap([Change("run", old.revision, new)])[0]

    race(count_up)
    assert coordinator.get(["run"])[0].mail == 30 * RACERS


def test_no_step_is_admitted_once_a_hold_has_been_published(connect):
    coordinator = made_ready(connect())
    runs = [row(f"run{number}", owner="w", token="t") for number in range(1, RACERS)]
    add(coordinator, *runs)

    def steps_reported():
        return {each.id: int(each.flights or 0) for each in coordinator.get(ids(runs))}

    def pause_or_step(number):
        if number == 0:
            until(lambda: min(steps_reported().values()) > 0)
            hold(coordinator, 1, "a")
            return "at the pause", steps_reported()
        admitted = 0
        while coordinator.gate(f"run{number}", "t", 0, str(admitted), str(admitted + 1))[0] == Verdict.OPEN:
            admitted += 1
            # A racer that never lets go of SQLite's write lock would starve the pause.
            steps_reported()
        return f"run{number}", admitted

    admitted = dict(race(pause_or_step))
    assert admitted.pop("at the pause") == admitted == steps_reported()
