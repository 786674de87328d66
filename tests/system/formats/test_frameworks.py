"""A run of each framework adapter moves from the last release to today's code and back."""

import os

from tests.support.waiting import PATIENCE, until

FRAMEWORKS = ("langgraph", "pydantic-ai", "openai-agents")


def test_each_release_resumes_what_the_other_has_parked(embedded, release, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)
    agents, old = embedded.load("tests.system.formats.framework_agents"), release(embedded)
    worker = old.start_worker()
    runs = [agents.job.start(framework) for framework in FRAMEWORKS]

    for word, start_worker in [("one", embedded.start_worker), ("two", old.start_worker)]:
        for run in runs:
            until(lambda run=run, word=word: run.status().state == "waiting" and word in run.status().reason)
        assert worker.stop() == 0
        worker = start_worker()
        for run in runs:
            run.signal(word)

    for run in runs:
        run.signal("three")
        assert run.result(PATIENCE) == ["ONE", "TWO", "THREE"]
        assert embedded.ledger.labels(run.id) == ["one", "two", "three"]
