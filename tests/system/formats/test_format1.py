"""Runs stored in format 1 must always open and resume. If a test here fails, fix the code and never the sample."""

import shutil
from pathlib import Path

from layby import Layby
from layby.checkpoints.format import bundles
from tests.support.fleet import reaches
from tests.support.inline import work
from tests.support.servers import BUCKET
from tests.system.formats.format1.steered import agents_of

SAMPLE = Path(__file__).parent / "format1" / "store"
[CHILD] = [path.stem for path in SAMPLE.glob("runs/parent.*.json")]

VARIED = ["DATA", "KEYED", "TWIN1", "TWIN2", "ValueError", "SCOPED", "LAST", "ACQUIRE"]
# For each run: its stored state, the steps that are left to run, and its result.
RUNS = {
    "completed": ("completed", [], {"text": "done", "day": "2020-01-01"}),
    "failed": ("failed", ["check"], {"text": "mended", "day": "2020-01-01"}),
    "cancelled": ("cancelled", [], None),
    "Queued": ("queued", ["check", "write"], {"text": "new", "day": "2020-01-01"}),
    "paused": ("paused", ["last"], VARIED),
    "parallel": ("paused", ["c", "d"], ["A", "B", "C", "D"]),
    "expired": ("blocked", ["acquire", "use"], "USE"),
    "in-doubt": ("blocked", [], ["PREPARE", "paid"]),
    "timer": ("waiting", ["after"], ["BEFORE", "AFTER"]),
    "far-timer": ("waiting", [], None),
    "backoff": ("waiting", ["call"], 2),
    "signal": ("waiting", [], ["question", "late", "early"]),
    "compressed": ("waiting", [], ["long " * 2000, "late", "early"]),
    "encrypted": ("waiting", [], ["confidential", "late", "confidential too"]),
    # A rebuild queues a waiting parent, so that it checks whether its child has ended.
    "parent": ("queued", [], ["PLAN", "BEFORE", "AFTER"]),
    CHILD: ("waiting", ["after"], ["BEFORE", "AFTER"]),
}


def stored_files():
    return {path.relative_to(SAMPLE).as_posix(): path.read_bytes() for path in SAMPLE.rglob("*.json")}


def copy_sample(fleet):
    url = fleet.deployment().settings.store_url
    if not fleet.s3:
        shutil.copytree(SAMPLE, url)
        return
    client, prefix = fleet.s3.client(), url.removeprefix(f"s3://{BUCKET}/")
    for name, data in stored_files().items():
        # A directory store writes "^" before each capital letter of a key. S3 keys have no such marks.
        client.put_object(Bucket=BUCKET, Key=f"{prefix}/{name.replace('^', '')}", Body=data)


def check_what_commands_say(fleet):
    lanes = {lane["name"]: lane for lane in fleet.json("status")["lanes"]}
    assert {name: lane["state"] for name, lane in lanes.items()} == {
        "held": "paused",
        "open": "running",
        "wide": "running",
    }
    [hold] = lanes["held"]["holds"]
    assert (hold["by"], hold["reason"], hold["at"][:10]) == ("operator@example", "bad prompt", "2020-01-01")

    listed = {run["id"]: run for run in fleet.json("runs")["runs"]}
    assert {run: each["state"] for run, each in listed.items()} == {run: each[0] for run, each in RUNS.items()}
    assert "out of order" in listed["failed"]["reason"]
    assert "layby retry expired" in listed["expired"]["reason"]
    assert "layby resolve in-doubt" in listed["in-doubt"]["reason"]

    shown = fleet.json("show", "encrypted")
    assert [(step["name"], step["result"]["text"]) for step in shown["steps"]] == [("write", "confidential")]
    assert [(step["name"], step["show"]) for step in shown["open_steps"]] == [("first", 12)]


def test_the_sample_opens_with_an_empty_coordinator_and_resumes_without_repeating_a_step(fleet, monkeypatch):
    monkeypatch.setenv("LAYBY_ENCRYPTION_KEYS", "A" * 43 + "=")
    copy_sample(fleet)
    check_what_commands_say(fleet)

    app = fleet.load("tests.system.formats.format1.agents").app
    fleet.start_worker()
    for run in ("Queued", "parallel", "timer", "backoff", "parent"):
        reaches(app.get_run(run), "completed")
    assert fleet.ledger.labels("paused") == []

    app.lane("held").resume()
    app.get_run("failed").retry()
    app.get_run("expired").retry()
    app.get_run("in-doubt").resolve("pay", result="paid")
    for run in ("signal", "compressed", "encrypted"):
        app.get_run(run).signal("first", "late")

    for run_id, (state, _, result) in RUNS.items():
        run = app.get_run(run_id)
        reaches(run, state if result is None else "completed")
        if result is not None:
            got = run.result()
            assert (got.model_dump(mode="json") if isinstance(result, dict) else got) == result, run_id
    assert {run: sorted(fleet.ledger.labels(run)) for run in RUNS} == {run: each[1] for run, each in RUNS.items()}
    assert {each["run"] for each in fleet.ledger.events()} <= set(RUNS)
    # An outside service may have seen this key from the first attempt, before the upgrade.
    assert [each["key"] for each in fleet.ledger.events("begin", run="backoff")] == [
        "ba674f3894d5997a-4fe16be3e2f9deea"
    ]


def test_the_sample_holds_compressed_and_encrypted_values():
    everything = b"".join(stored_files().values())
    assert b'"zlib":true' in everything
    assert b"long long" not in everything
    assert b"confidential" not in everything


def test_forks_limits_single_steps_buffered_runs_and_bundles_open_and_resume(embedded, monkeypatch):
    shutil.copytree(SAMPLE.with_name("steered_store"), store := Path(embedded.deployment().settings.store_url))
    app, calls = Layby(), []
    agents_of(app, calls)
    assert app.verify_audit().problems == []
    status = app.status()
    [lane], [hold] = status.lanes, status.holds_on_all
    assert (lane.state, lane.limit.concurrency, lane.limit.rate, hold.name) == ("running", 5, 1000, "release")
    work(app)
    assert (calls, app.get_run("stepped").status().state) == (["a"], "paused")

    # With a page deleted, the run can resume only by reading the bundle.
    monkeypatch.setattr(bundles, "FEWEST_PAGES", 3)
    next(store.glob("journals/bundled/*/0000000002.json")).unlink()
    app.get_run("stepped").resume()
    app.get_run("fork").resolve("send", rerun=True)
    for run in ("buffered", "bundled", "stepped"):
        app.get_run(run).signal("go")
    work(app)
    results = {run.id: app.get_run(run.id).result(timeout=0) for run in app.runs()}
    assert results == {"original": 16, "fork": 40, "buffered": 32, "bundled": 48, "stepped": 64}
    assert sorted(calls) == ["a", "b", "c", *["send"] * 4]
