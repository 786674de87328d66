import os

import pytest

from tests.support.fleet import reaches
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def agents(embedded, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)
    return embedded.load("tests.support.agents.langgraph_tools")


def start_both(agents, ledger, held):
    """A sync run and an async one, with those tools in flight."""
    for word in held:
        ledger.hold(word)
    runs = [agents.in_threads.start(), agents.on_the_loop.start()]
    expected = sorted((run.id, word) for run in runs for word in held)
    until(lambda: ledger.in_flight() == expected, expected)
    return runs


def test_a_pause_during_three_tools_repeats_nothing_and_a_renamed_node_blocks(embedded, agents):
    ledger, lane = embedded.ledger, agents.app.lane("graphs")
    first = embedded.start_worker()
    runs = start_both(agents, ledger, "abc")

    lane.pause()
    assert lane.status().state == "draining"
    for word in "cab":
        ledger.release(word)
        until(lambda word=word: len(ledger.events("end", label=word)) == 2)
    for run in runs:
        reaches(run, "paused")
        assert sorted(ledger.labels(run.id)) == ["a", "b", "c", "plan"]

    first.kill()
    renamed = embedded.start_worker(env={"TOOLS_NODE": "actions"})
    lane.resume()
    for run in runs:
        assert 'no longer has the node or tool "tools"' in reaches(run, "blocked").reason

    renamed.kill()
    embedded.cli("retry", "--lane", "graphs")
    embedded.start_worker()
    assert [run.result(timeout=PATIENCE) for run in runs] == ["A B C", "A B C"]
    assert ledger.repeated() == []
    stored = b"".join(path.read_bytes() for path in (embedded.folder / "home").rglob("*.json"))
    assert b"call-a" in stored
    assert agents.SECRET.encode() not in stored


def test_a_killed_worker_repeats_only_the_tool_in_flight_with_the_same_key(embedded, agents, monkeypatch):
    monkeypatch.setenv("LAYBY_WORKER_TIMEOUT", "3")
    ledger, worker = embedded.ledger, embedded.start_worker()
    runs = start_both(agents, ledger, "a")
    for run in runs:
        until(
            lambda run=run: (
                [step["name"] for step in embedded.json("show", run.id)["steps"] if step["result"]].count("look_up")
                == 2
            )
        )

    worker.kill()
    ledger.release("a")
    embedded.start_worker()

    assert [run.result(timeout=PATIENCE) for run in runs] == ["A B C", "A B C"]
    assert ledger.repeated() == sorted((run.id, "a") for run in runs)
    for run in runs:
        assert len({event["key"] for event in ledger.events("begin", run=run.id, label="a")}) == 1
