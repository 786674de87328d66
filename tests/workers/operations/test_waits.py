import asyncio
from dataclasses import dataclass

import pytest

from layby import BadInput, RunCancelled, RunFailed, WaitTimeout
from layby.control.runs import lookup
from layby.control.runs import report as run_reports
from tests.support.inline import pause, work, work_until
from tests.support.waiting import until


@dataclass
class Answer:
    approved: bool


def report(app, run):
    return run_reports.report(app._deployment(), lookup.require(app._deployment(), run.id))


def test_a_wait_parks_shows_its_question_and_gives_a_typed_answer_with_its_author(app):
    @app.agent(lane="main")
    def agent(ctx) -> Answer:
        answer = ctx.wait_for("approval", returns=Answer, show={"title": "Tides"})
        assert isinstance(answer, Answer)
        return answer

    run = agent.start()
    work(app)
    assert (run.status().state, report(app, run).open_steps[0].show) == ("waiting", {"title": "Tides"})
    with pytest.raises(BadInput, match="does not fit"):
        run.signal("approval", "yes")
    run.signal("approval", Answer(True))
    work(app)
    assert run.result() == Answer(True)
    assert "@" in report(app, run).steps[0].by


def test_early_signals_are_kept_in_order_each_is_consumed_once_and_an_unfit_one_is_passed_over(app):
    @app.agent(lane="main")
    def agent(ctx):
        return [ctx.wait_for("number", returns=int) for _ in range(3)]

    run = agent.start()
    for value in (1, "not a number", 2):
        run.signal("number", value)
    run.signal("other", 9)
    work(app)
    assert "passed over" in run.status().reason
    run.signal("number", 3)
    work(app)
    assert run.result() == [1, 2, 3]


def test_parallel_waits_of_one_name_are_answered_apart_by_their_ids(app):
    @app.agent(lane="main")
    async def agent(ctx):
        return await asyncio.gather(*(ctx.wait_for("approval", show=title) for title in "abc"))

    run = agent.start()
    work(app)
    for wait in sorted(report(app, run).open_steps, key=lambda wait: wait.show, reverse=True):
        assert run.status().state == "waiting"
        run.signal(wait.id, wait.show.upper())
        work(app)
    assert run.result() == ["A", "B", "C"]


def test_a_run_does_not_park_while_another_branch_can_still_move(app):
    asked = []

    @app.agent(lane="main")
    async def agent(ctx):
        async def ask():
            await asyncio.sleep(0.3)
            await ctx.step("ask", asked.append, "question sent")

        await asyncio.gather(ctx.wait_for("reply"), ask())

    run = agent.start()
    work(app)
    assert (run.status().state, asked) == ("waiting", ["question sent"])


def test_a_signal_wakes_no_paused_lane_and_a_resume_approves_nothing(app):
    @app.agent(lane="main")
    def agent(ctx):
        return ctx.wait_for("approval")

    answered, unanswered = agent.start(), agent.start()
    work(app)
    pause(app)
    answered.signal("approval", True)
    work(app)
    assert report(app, answered).steps == []
    app.lane("main").resume()
    work(app)
    assert (answered.result(), unanswered.status().state) == (True, "waiting")


def test_paused_time_counts_against_no_timeout_but_a_sleep_follows_the_clock(app):
    @app.agent(lane="main")
    def waiter(ctx):
        ctx.step("pause", int)
        return ctx.wait_for("approval", timeout=3)

    @app.agent(lane="main")
    def sleeper(ctx):
        ctx.sleep(3)

    waiting, sleeping = waiter.start(), sleeper.start()
    work(app, linger=0)
    pause(app)
    due = report(app, sleeping).open_steps[0].until.timestamp()
    until(lambda: app._deployment().now() > due + 0.1)
    app.lane("main").resume()
    work(app, linger=0)
    assert (waiting.status().state, sleeping.status().state) == ("waiting", "completed")
    assert "WaitTimeout" in work_until(app, waiting, "failed").reason

    waiting.retry()
    work(app, linger=0)
    waiting.signal("approval", "late, but asked again")
    work(app)
    assert waiting.result() == "late, but asked again"


def test_a_stored_signal_wins_over_an_overdue_timeout_and_a_timeout_is_final(app):
    @app.agent(lane="main")
    def agent(ctx):
        try:
            first = ctx.wait_for("approval", timeout=1.5)
        except WaitTimeout:
            first = "timed out"
        ctx.wait_for("go")
        return first

    late, never = agent.start(), agent.start()
    work(app, linger=0)
    due = app._deployment().now() + 1.5
    until(lambda: app._deployment().now() > due)
    late.signal("approval", "answered")
    work(app)
    never.signal("approval", "too late")
    for run in (late, never):
        run.signal("go")
    work(app)
    assert (late.result(), never.result()) == ("answered", "timed out")


def test_the_time_and_a_random_id_are_the_same_on_every_replay(app):
    seen = []

    @app.agent(lane="main")
    def agent(ctx):
        seen.append((ctx.now(), ctx.uuid(), ctx.uuid()))
        ctx.wait_for("go")

    run = agent.start()
    work(app)
    run.signal("go")
    work(app)
    assert seen[0] == seen[1]
    assert seen[0][1] != seen[0][2]


@pytest.fixture
def family(app):
    calls = []

    @app.agent(lane="children")
    def child(ctx, number: int) -> Answer:
        ctx.step("note", calls.append, number)
        ctx.step("check", lambda: 1 / (number or calls.count("mended")))
        return Answer(ctx.wait_for("go") if number == 99 else True)

    @app.agent(lane="main")
    def parent(ctx, numbers: list[int]) -> list[Answer]:
        return [ctx.join(each) for each in [ctx.spawn(child, number) for number in numbers]]

    return parent, calls


def test_a_parent_holds_no_slot_while_its_children_wait_on_their_paused_lane(app, family):
    parent, calls = family
    app.lane("children").pause()
    run = parent.start([1, 2, 2])
    work(app)
    assert (run.status().state, calls, app.lane("children").status().runs["queued"]) == ("waiting", [], 3)
    app.lane("children").resume()
    work(app)
    assert (run.result(), sorted(calls)) == ([Answer(True)] * 3, [1, 2, 2])


def test_a_childs_failure_fails_its_parent_and_retrying_the_parent_retries_the_child_too(app, family):
    parent, calls = family
    run = parent.start([0])
    work(app)
    with pytest.raises(RunFailed, match=r"RunFailed.*ZeroDivisionError"):
        run.result()
    calls.append("mended")
    run.retry()
    work(app)
    assert (run.result(), calls) == ([Answer(True)], [0, "mended"])


def test_a_cancel_reaches_the_children(app, family):
    parent, _ = family
    run = parent.start([99, 99, 1])
    work(app)
    run.cancel()
    work(app)
    with pytest.raises(RunCancelled):
        run.result()
    counts = app.lane("children").status().runs
    assert (counts["cancelled"], counts["completed"]) == (2, 1)
