import threading
from datetime import timedelta

import pytest

import layby
from layby import BadInput, DrainTimeout, Layby, RunCancelled, RunFailed
from layby.control.runs import lookup
from tests.support.fleet import reaches
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def agents(embedded):
    return embedded.load("tests.support.agents.typed")


def test_a_program_follows_runs_and_pauses_a_lane(embedded, agents):
    ledger, lane = embedded.ledger, agents.app.lane("ingest")
    embedded.start_worker()
    ledger.hold(b"slow".hex())
    run = agents.echo.start("slow")
    until(ledger.in_flight)
    with pytest.raises(TimeoutError, match="It carries on"):
        run.result(timeout=timedelta(milliseconds=10))
    assert lane.pause(reason="bad prompt").state == "draining"
    with pytest.raises(DrainTimeout, match=f'run {run.id}, step "repeat"'):
        lane.pause(timeout=0.05)
    ledger.release(b"slow".hex())
    assert lane.pause(wait=True, timeout=PATIENCE).state == "paused"

    unwanted, failing = agents.echo.start_many([{"text": "a"}, {"text": "b"}])
    assert lane.status().runs["queued"] == 2
    unwanted.cancel()
    ledger.hold("broken")
    assert lane.resume().state == "running"
    assert Layby().get_run(run.id).result(PATIENCE) == "slow"
    with pytest.raises(RunCancelled):
        unwanted.result(PATIENCE)
    with pytest.raises(RunFailed, match="RuntimeError: b"):
        failing.result(PATIENCE)
    ledger.release("broken")
    failing.retry()
    assert failing.result(PATIENCE) == "b"
    reaches(failing, "completed")
    assert ledger.labels(unwanted.id) == []


def test_the_same_id_and_input_give_the_same_run_and_options_leave_the_agent_as_it_was(embedded, agents):
    named = agents.scale.options(run_id="mine")
    assert {named.start(3).id, named.start(3.0, (2,)).id, named.start(3, factors=[2]).id} == {"mine"}
    assert [run.id for run in named.start_many([{"size": 1}, {"size": 1}])] == ["mine-1", "mine-2"]
    assert agents.scale.start(3).id != "mine"
    assert agents.scale.start_many([]) == []
    assert len(list(lookup.matching(embedded.deployment()))) == 4


def test_a_bad_call_names_its_fault_and_starts_nothing(embedded, agents):
    agents.scale.options(run_id="taken").start(1)
    for call, message in [
        (lambda: agents.scale.start(), "missing a required argument: 'size'"),
        (lambda: agents.scale.start(1, factor=2), "unexpected keyword argument 'factor'"),
        (lambda: agents.scale.start("big"), "size: Input should be a valid number"),
        (lambda: agents.review.start({"url": "ftp://a"}, "2030-01-01"), "must start with https"),
        (lambda: agents.echo.start(threading.Lock()), "text: Input should be a valid string"),
        (lambda: agents.scale.start_many([{"size": 1}, {"size": None}]), "because of input 2"),
        (lambda: agents.scale.start_many([1]), "must be a dict of arguments"),
        (lambda: agents.scale.options(run_id="taken").start(2), "used before with other input"),
        (lambda: agents.scale.options(run_id="../x"), "not a valid run id"),
        (lambda: agents.scale(1), r"Use scale\.start"),
        (lambda: agents.app.get_run("absent"), "No run has the id"),
        (lambda: agents.app.get_run("taken").result(timeout=-1), "The timeout must be"),
        (lambda: agents.app.lane("../x"), "not a valid lane name"),
        (lambda: agents.app.lane("reveiw").pause(), 'Did you mean "review"'),
        (lambda: agents.app.lane("review").pause(reason=5), "The reason must be text"),
    ]:
        with pytest.raises(BadInput, match=message):
            call()
    assert [row.id for row in lookup.matching(embedded.deployment())] == ["taken"]
    assert agents.app.lane("review").status().holds == []


def test_an_agent_that_could_not_work_is_refused_with_the_reason():
    def generates(ctx):
        yield

    def takes_a_thread(ctx, thread: threading.Thread): ...

    def takes_the_unknown(ctx, value: "Absent"): ...  # noqa: F821

    app = Layby()
    for function, message in [
        (lambda: None, "must take a context first"),
        (lambda ctx, *values: None, r"takes \* or \*\* arguments"),
        (generates, "is a generator"),
    ]:
        with pytest.raises(BadInput, match=message):
            app.agent(lane="any", name="mine")(function)
    with pytest.raises(BadInput, match="Thread"):
        app.agent(lane="any")(takes_a_thread).start(threading.Thread())
    with pytest.raises(BadInput, match=r"'Absent'.*cannot be resolved"):
        app.agent(lane="any")(takes_the_unknown).start(1)
    with pytest.raises(BadInput, match='two agents called "takes_a_thread"'):
        app.agent(lane="other")(takes_a_thread)


def test_every_public_name_can_be_imported():
    assert [getattr(layby, name).__name__ for name in layby.__all__] == layby.__all__
