import json
import re
import sys

import pytest

from tests.support.fleet import reaches
from tests.support.waiting import until

RUN_STATES = {"queued", "running", "paused", "waiting", "blocked", "completed", "failed", "cancelled"}
SLOW = b"slow".hex()


def check_lanes(document):
    assert document.keys() >= {"lanes", "workers"}
    for lane in document["lanes"]:
        assert lane.keys() >= {"name", "state", "in_flight", "runs", "holds", "earliest_lease_expiry"}
        assert lane["runs"].keys() == RUN_STATES
    assert [worker["lanes"] for worker in document["workers"] if worker["name"]] == [["ingest", "review"]]
    return {lane["name"]: lane for lane in document["lanes"]}


def test_draining_resuming_retrying_and_cancelling_give_the_documented_json_fields_and_exit_codes(layby, fleet):
    agents, ledger = fleet.load("tests.support.agents.typed"), fleet.ledger
    worker = fleet.start_worker()
    ledger.hold(SLOW)
    start = ("start", "echo", "--input", '{"text": "slow"}', "--json")
    assert layby(*start, "--id", "first").json == {"runs": [{"id": "first"}]}
    until(ledger.in_flight)
    assert layby(*start, "--id", "first", "--timeout", "0", exit_code=3).json["runs"][0]["state"] == "running"

    late = layby("pause", "ingest", "--reason", "bad prompt", "--wait", "--timeout", "0.1s", "--json", exit_code=3)
    assert re.search(rf'run first, step "repeat", on {worker.name}@\S+ for \d', late.err)
    lane = check_lanes(late.json)["ingest"]
    assert (lane["state"], lane["in_flight"], lane["runs"]["running"]) == ("draining", 1, 1)
    [hold] = lane["holds"]
    assert (hold["name"], hold["reason"], hold["until"]) == ("default", "bad prompt", None)
    assert hold["by"] and re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", hold["at"])

    assert "layby resume ingest" in layby(*start, "--id", "second").err
    ledger.release(SLOW)
    assert check_lanes(layby("pause", "ingest", "--wait", "--json").json)["ingest"]["state"] == "paused"
    states = {name: lane["state"] for name, lane in check_lanes(layby("status", "--json").json).items()}
    assert states == {"ingest": "paused", "review": "running"}
    assert layby("cancel", "second", "--json").json["runs"][0]["id"] == "second"
    reaches(agents.app.get_run("second"), "cancelled")
    assert check_lanes(layby("resume", "ingest", "--json").json)["ingest"]["holds"] == []
    assert layby(*start, "--id", "first", "--wait").json["runs"][0]["result"] == "slow"

    ledger.hold("broken")
    layby(*start, "--id", "third", "--wait", exit_code=1)
    listed = layby("runs", "--json").json["runs"]
    assert [(run["id"], run["agent"], run["lane"], run["state"]) for run in listed] == [
        ("third", "echo", "ingest", "failed"),
        ("second", "echo", "ingest", "cancelled"),
        ("first", "echo", "ingest", "completed"),
    ]
    assert "RuntimeError: slow" in listed[0]["reason"]
    assert [run["id"] for run in layby("runs", "--state", "completed", "--json").json["runs"]] == ["first"]
    assert layby("runs", "--lane", "review", "--json").json["runs"] == []
    assert "--limit shows more" in layby("runs", "--limit", "2").err

    ledger.release("broken")
    assert [run["id"] for run in layby("retry", "--lane", "ingest", "--json").json["runs"]] == ["third"]
    reaches(agents.app.get_run("third"), "completed")
    shown = layby("show", "first", "--json").json
    expected = {"id": "first", "agent": "echo", "lane": "ingest", "state": "completed", "reason": None}
    assert shown.items() >= {**expected, "result": "slow"}.items()
    [step] = shown["steps"]
    assert step["id"] and (step["name"], step["attempts"], step["result"]) == ("repeat", 1, "slow")
    assert [len(ledger.labels(run)) for run in ("first", "second", "third")] == [1, 0, 2]

    assert re.search(r'"make a lock".* type lock', layby("start", "unstorable", "--wait", exit_code=1).out)


def test_start_prints_only_the_id_and_says_when_no_worker_will_take_the_run(layby, published):
    started = layby("start", "echo", "--input", '{"text": "a"}', "--id", "mine")
    assert started.out == "mine\n"
    assert 'No worker is running "echo"' in started.err


def test_status_of_an_empty_deployment_says_where_it_looked(layby, tmp_path):
    assert str(tmp_path / "home") in layby("status").out


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("worker", "--lanes --concurrency --pool --name"),
        ("start", "--input --from-file --id --wait --json"),
        ("pause", "--reason --wait --timeout --create --json"),
        ("resume", "--json"),
        ("status", "--watch --json"),
        ("runs", "--lane --state --agent --limit --json"),
        ("show", "--json"),
        ("retry", "--lane --keep-checkpoints --json"),
        ("cancel", "--json"),
    ],
)
def test_help_lists_each_command_and_its_options(layby, command, options):
    assert re.search(rf"^\W+{command}  +[A-Z]", without_colour(layby("--help").out), re.MULTILINE)
    text = without_colour(layby(command, "--help").out)
    assert set(options.split()) <= set(text.split())
    assert "<bool>" not in text


def without_colour(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def test_importing_layby_and_asking_for_the_status_load_neither_celery_nor_boto3(embedded, published):
    program = (
        "import atexit, json, sys, layby.cli.main\n"
        "atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr))\n"
        "layby.cli.main.main()"
    )
    done = embedded.run(sys.executable, "-c", program, "status")
    assert "review" in done.stdout
    assert {"celery", "kombu", "boto3", "botocore", "redis", "layby.workers"}.isdisjoint(json.loads(done.stderr))


def test_the_shell_completes_lanes_and_run_ids(embedded):
    embedded.load("tests.support.agents.chains").review.options(run_id="doc-42").start()

    def offered(line):
        words = {"_LAYBY_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return embedded.cli(env=words).stdout.split()

    assert (offered("layby pause rev"), offered("layby show do")) == (["review"], ["doc-42"])
