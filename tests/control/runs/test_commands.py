"""Decisions from the command line: which run a prefix selects, and the exit codes."""

import pytest

from layby import BadInput
from layby.control.runs import lookup
from tests.support import inline


@pytest.fixture
def job(app):
    @app.agent(lane="main")
    def job(ctx) -> None:
        ctx.wait_for("go")

    return job


@pytest.mark.parametrize(
    ("run_id", "prefix", "selects"),
    [
        ("job-10", "job-1", False),
        ("order-2024-117-eu", "order-2024-11", False),
        ("1000000000000001", "100", False),
        ("v1.5", "v1", False),
        ("job-10", "job-", True),
        ("job-1-eu", "job-1", True),
        ("0123456789abcdef", "012", True),
        ("job-1.0123456789ab", "job-1.012", True),
    ],
)
def test_a_prefix_that_ends_inside_a_number_of_a_users_id_selects_no_run_to_change(app, job, run_id, prefix, selects):
    job.options(run_id=run_id).start()
    assert lookup.by_prefix(app._deployment(), prefix).id == run_id
    if selects:
        assert lookup.by_prefix(app._deployment(), prefix, to_change=True).id == run_id
    else:
        with pytest.raises(BadInput, match="in full"):
            lookup.by_prefix(app._deployment(), prefix, to_change=True)


def test_the_commands_name_the_run_that_a_prefix_selected_and_say_when_nothing_changed(app, job, embedded):
    run = job.options(run_id="job-10").start()
    inline.work(app, linger=0)
    inline.pause(app)
    assert "in full" in embedded.cli("cancel", "job-1", exit_code=2).stderr

    resumed = embedded.cli("resume", "--run", "job", exit_code=3)
    assert "for the run job-10" in resumed.stderr
    assert "still waits" in resumed.stdout

    answer = ("signal", "job-10", run.show().open_steps[0].id, "1")
    sent, again = (embedded.cli(*answer, "--idempotency-key", "a") for _ in range(2))
    assert ["Nothing was changed" in each.stdout for each in (sent, again)] == [False, True]
    assert "already been answered by" in embedded.cli(*answer, exit_code=2).stderr
    assert "Not taken yet." in embedded.cli("show", "job-10").stdout

    assert embedded.json("resume", "main")["notes"] == []
    assert "Nothing was changed" in embedded.json("resume", "main")["notes"][0]
