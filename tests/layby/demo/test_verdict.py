import pytest

from layby.demo.ledger import Event, judge
from layby.demo.report import show_verdict

FIRST, READ, SECOND = ("review", "a.py", "first"), ("ingest", "b.py", "read"), ("review", "a.py", "second")
DRAINED, RESUMING = Event("drained"), Event("resuming")


def ran(name, pid):
    return [Event("begin", *name, pid), Event("end", *name, pid)]


BEFORE, DURING, AFTER = ran(FIRST, 1), ran(READ, 1), ran(SECOND, 2)


def test_a_clean_ledger_passes(capsys):
    assert show_verdict(judge([*BEFORE, DRAINED, *DURING, RESUMING, *AFTER], [FIRST, READ, SECOND]))
    assert capsys.readouterr().out.endswith("Every guarantee held: 3 steps run, 0 lost, 0 repeated.\n")


@pytest.mark.parametrize(
    ("events", "fault"),
    [
        ([*BEFORE, DRAINED, *DURING, RESUMING, *ran(FIRST, 2), *AFTER], 'Step "first" of a.py ran again.'),
        ([*BEFORE, DRAINED, *DURING, RESUMING, AFTER[0]], 'Step "second" of a.py was lost.'),
        ([*BEFORE, DRAINED, *DURING, AFTER[0], RESUMING, AFTER[1]], 'Step "second" of a.py ran during the pause.'),
        ([BEFORE[0], DRAINED, BEFORE[1], *DURING, RESUMING, *AFTER], 'Step "first" of a.py ran during the pause.'),
        ([*BEFORE, DRAINED, RESUMING, *DURING, *AFTER], "The ingest lane did nothing during the pause."),
        ([*BEFORE, DRAINED, *DURING, RESUMING, *ran(SECOND, 1)], "No review was carried on by a new worker."),
    ],
)
def test_each_broken_guarantee_fails_the_verdict_and_is_named(capsys, events, fault):
    verdict = judge(events, [FIRST, READ, SECOND])
    assert verdict.faults() == [fault]
    assert not show_verdict(verdict)
    assert f"{fault}\nFAILED: " in capsys.readouterr().out


def test_steps_that_never_began_are_lost():
    assert judge([], [FIRST, SECOND]).lost == [FIRST, SECOND]


def test_a_demo_that_could_not_finish_fails_even_with_a_clean_ledger():
    assert not show_verdict(judge([*BEFORE, DRAINED, *DURING, RESUMING, *AFTER], [FIRST]), "A run failed.")
