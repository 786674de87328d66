import json

from tests.support.fleet import reaches
from tests.support.waiting import until


def test_log_lines_carry_lane_run_and_step_and_a_trace_goes_on_across_a_pause(embedded, pool):
    agents, ledger = embedded.load("tests.support.agents.observed"), embedded.ledger
    worker = embedded.start_worker("--log-format", "json", pool=pool)
    run = agents.chatty.start()
    reaches(run, "paused")
    worker.stop()
    second = embedded.start_worker(pool=pool)
    agents.app.lane("review").resume(hold="step")
    run.result(timeout=45)

    [said] = [line for line in map(json.loads, worker.log().splitlines()) if line["logger"] == "mine"]
    assert (said["lane"], said["run"], said["step"], said["message"]) == ("review", run.id, "first", "first\x1b[31m")
    assert f'[lane=review run={run.id} step="second"] second\\x1b[31m' in second.log()
    until(lambda: len(ledger.events("span")) == 4)
    first_step, first_run, second_step, second_run = spans = ledger.events("span")
    assert [span["name"] for span in spans] == ["step first", "run chatty", "step second", "run chatty"]
    assert len({span["trace"] for span in spans}) == 1
    assert first_step["parent"] == second_run["parent"] == first_run["id"]
    assert second_step["parent"] == second_run["id"]
