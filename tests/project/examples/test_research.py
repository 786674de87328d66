"""examples/research, unchanged, on a real worker. The model is a script on a loopback port."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from layby import Layby
from tests.support.fleet import ROOT, reaches
from tests.support.waiting import PATIENCE, until


class ScriptedModel(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][0]["content"]
        self.server.prompts.append(prompt)
        if request["response_format"]["json_schema"]["name"] == "Plan":
            answer = {"keywords": ["compost", "barrels", "hives"]}
        elif prompt.startswith("# "):
            self.server.may_read.wait(PATIENCE)
            answer = {"sentence": f"About {prompt.splitlines()[0][2:]}."}
        else:
            answer = {"sentence": " ".join(prompt.splitlines()[:-1])}
        body = json.dumps({"choices": [{"message": {"role": "assistant", "content": json.dumps(answer)}}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def model(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel) as server:
        server.prompts, server.may_read = [], threading.Event()
        monkeypatch.setenv("MODEL_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.delenv("MODEL_KEY", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.may_read.set()
        server.shutdown()


def test_the_research_agent_pauses_amid_its_reading_repeats_nothing_and_publishes_once(embedded, model):
    folder = embedded.folder
    shutil.copytree(
        ROOT / "examples/research", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "*.jsonl")
    )
    embedded.start_worker(module="research", env={"TMPDIR": str(folder)})
    embedded.cli("start", "research", "--id", "dry", "--input", '{"question": "Why?"}')
    app = Layby()
    run, lane = app.get_run("dry"), app.lane("research")
    until(lambda: len(model.prompts) == 4, "the plan and three readings")

    lane.pause()
    assert lane.status().state == "draining"
    model.may_read.set()
    reaches(run, "paused")
    assert len(model.prompts) == 4
    assert len(list(folder.glob("research-*"))) == 1

    lane.resume()
    reaches(run, "waiting")
    assert not (folder / "published.jsonl").exists()
    run.signal("approval", True)
    report = run.result(timeout=PATIENCE)

    assert report["answer"] == "About Bees. About Compost. About Rain barrels."
    assert len(model.prompts) == len(set(model.prompts)) == 5
    assert [json.loads(line) for line in (folder / "published.jsonl").read_text().splitlines()] == [report]
    assert list(folder.glob("research-*")) == []
