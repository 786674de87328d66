import asyncio
import subprocess
import sys
from datetime import timedelta

import pytest

from layby import BadInput, Layby, Retry, RunBlocked, RunFailed, Step, WaitTimeout, current_step
from layby.testing import Signal, Stuck, run, simulation

DAY = 86400


def double(number: int) -> int:
    return 2 * number


def test_a_sync_agent_runs_with_async_children_of_another_app(agent):
    @Layby().agent(lane="other")
    async def child(ctx, number: int) -> int:
        await ctx.sleep(DAY)
        return sum(await asyncio.gather(ctx.step("a", double, number), ctx.step("b", double, 1)))

    @agent
    def parent(ctx, first: int, second: int) -> tuple[list[int], timedelta]:
        began = ctx.now()
        children = [ctx.spawn(child, first), ctx.spawn(child, second)]
        return [ctx.join(each) for each in children], ctx.now() - began

    assert run(parent, 1, second=5) == ([4, 12], timedelta(days=1))


def test_an_async_test_can_run_an_agent(agent):
    @agent
    async def napper(ctx) -> list[int]:
        await asyncio.gather(ctx.sleep(DAY), ctx.sleep(0.01))
        return await ctx.map("double", double, [1, 2])

    async def test():
        return run(napper)

    assert asyncio.run(test()) == [2, 4]


def test_backoffs_pass_on_the_fake_clock(agent):
    def flaky() -> int:
        return 6 // (current_step().attempt // 3)

    @agent
    def patient(ctx) -> tuple[int, timedelta]:
        began = ctx.now()
        return ctx.step(Step("flaky", retry=Retry(3, backoff=20)), flaky), ctx.now() - began

    result, took = run(patient)

    assert result == 6
    assert took >= timedelta(seconds=30)


def test_a_lease_expires_on_the_fake_clock(agent):
    @agent
    def holder(ctx, nap: int) -> str:
        box = ctx.lease("box", lambda: "sandbox", ttl=900)
        ctx.sleep(nap)
        return ctx.step("use", lambda: box.get())

    assert run(holder, 899) == "sandbox"
    with pytest.raises(RunBlocked, match='"box" has expired'):
        run(holder, 901)


def test_signals_of_one_name_arrive_in_order_and_a_late_one_misses_the_timeout(agent):
    @agent
    def listener(ctx) -> list[tuple[str, float]]:
        began, heard = ctx.now(), []
        for _ in range(4):
            try:
                word = ctx.wait_for("word", returns=str, timeout=100)
            except WaitTimeout:
                word = "timeout"
            heard.append((word, (ctx.now() - began).total_seconds()))
        return heard

    script = [Signal("word", "late", after=timedelta(seconds=150)), Signal("word", "one"), Signal("word", "two")]

    assert run(listener, signals=script) == [("one", 0), ("two", 0), ("timeout", 100), ("late", 150)]


@pytest.mark.parametrize("timeout", [0, 60])
def test_a_signal_that_arrives_exactly_at_the_timeout_is_received_even_in_a_child(agent, timeout):
    @agent
    def child(ctx) -> bool:
        return ctx.wait_for("approval", returns=bool, timeout=timeout)

    @agent
    def parent(ctx) -> bool:
        return ctx.call(child)

    assert run(parent, signals=[Signal("approval", True, after=timeout)]) is True


def test_a_signal_that_is_missing_or_of_the_wrong_type_is_named(agent):
    @agent
    def asker(ctx) -> bool:
        return ctx.wait_for("approval", returns=bool)

    with pytest.raises(Stuck, match=r'not scripted.*signal "approval".*Nothing waited for "aproval"'):
        run(asker, signals={"aproval": True})
    with pytest.raises(BadInput, match='does not fit "approval"'):
        run(asker, signals={"approval": [1]})


def test_an_endless_loop_of_sleeps_is_stopped(agent, monkeypatch):
    monkeypatch.setattr(simulation, "MAX_JUMPS", 5)

    @agent
    def poller(ctx) -> None:
        while True:
            ctx.sleep(60)

    with pytest.raises(Stuck, match="after 5 jumps"):
        run(poller)


def test_a_failure_comes_with_the_traceback_of_the_step(agent):
    def divide() -> float:
        return 1 / 0

    @agent
    def broken(ctx) -> float:
        return ctx.step("divide", divide)

    with pytest.raises(RunFailed, match=r"(?s)ZeroDivisionError.*return 1 / 0"):
        run(broken)


def test_ctrl_c_in_a_step_stops_the_test(agent):
    def interrupted() -> None:
        raise KeyboardInterrupt

    @agent
    def slow(ctx) -> None:
        ctx.step("slow", interrupted)

    with pytest.raises(KeyboardInterrupt):
        run(slow)


def test_bad_input_is_refused(agent):
    @agent
    def echo(ctx, number: int) -> int:
        return number

    with pytest.raises(BadInput, match=r"@app\.agent"):
        run(double, 1)
    with pytest.raises(BadInput, match="does not fit"):
        run(echo, "many")
    with pytest.raises(BadInput, match="list of Signal"):
        run(echo, 1, signals=["approval"])
    with pytest.raises(BadInput, match="after"):
        Signal("approval", after=-1)


def test_the_configured_deployment_is_not_touched_even_by_a_step_that_starts_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LAYBY_HOME")
    monkeypatch.setenv("LAYBY_STORE_URL", str(tmp_path / "store"))
    app = Layby()
    monkeypatch.setenv("LAYBY_ENCRYPTION_KEYS", "not a key")

    @app.agent(lane="main")
    def other(ctx) -> None: ...

    @app.agent(lane="main")
    def starter(ctx) -> str:
        return ctx.step("start", lambda: other.start().status().state)

    assert run(starter) == "queued"
    assert list(tmp_path.iterdir()) == []
    other.start()
    assert len(list((tmp_path / "store" / "runs").iterdir())) == 1


def test_pytest_finds_the_fixtures_and_imports_the_runner_only_when_they_are_used(tmp_path):
    (tmp_path / "test_user.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    assert 'layby.testing.plugin' in sys.modules\n"
        "    assert not {'pydantic', 'celery', 'layby.workers'} & set(sys.modules)\n"
        "def test_fixtures(layby_run, layby_check):\n"
        "    from layby import Layby\n"
        "    one = Layby().agent(lane='main', name='one')(lambda ctx: ctx.step('one', lambda: 1))\n"
        "    assert layby_run(one) == layby_check(one) == 1\n"
    )
    command = ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest", "-p", "layby"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "2 passed" in done.stdout, done.stdout + done.stderr
