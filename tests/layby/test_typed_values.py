import json
import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from layby import RunBlocked
from tests.support.waiting import PATIENCE, until

DUE = datetime(2030, 1, 1, tzinfo=UTC)

SCRIPT = """
from __future__ import annotations
from dataclasses import dataclass
from layby import Context, Layby

app = Layby()

@dataclass
class Point:
    x: int

def moved(point: Point) -> Point:
    return Point(point.x + 1)

@app.agent(lane="shapes")
def move(ctx: Context, point: Point) -> Point:
    return ctx.step("move", moved, point)

if __name__ == "__main__":
    print(move.start(Point(1)).result(timeout=45) == Point(2))
"""


def test_arguments_and_results_keep_their_types_from_python_and_from_the_command_line(fleet):
    agents = fleet.load("tests.support.agents.typed")
    fleet.start_worker()
    document = agents.Document(url="https://a", pageCount=2)
    verdict = agents.Verdict(document, DUE.replace(day=3), b"\x00\xff", agents.Grade.good)

    run = agents.review.start(document, DUE)
    assert run.result(PATIENCE) == verdict
    assert agents.app.get_run(run.id).result(PATIENCE) == verdict
    chosen = agents.review.start(document, due=DUE, seal=b"\x80\x81", grade=agents.Grade.poor).result(PATIENCE)
    assert (chosen.seal, chosen.grade) == (b"\x81\x80", agents.Grade.poor)
    scaled = agents.scale.start_many([{"size": 2}, {"size": "1.5", "factors": [2, 4]}])
    assert [each.result(PATIENCE) for each in scaled] == [(4.0,), (3.0, 6.0)]

    typed = {"document": {"url": "https://a", "pageCount": 2}, "due": "2030-01-01T00:00:00+00:00", "seal": "/wA="}
    # Only the model's own validator knows that the second is wrong, and the command line does not have it.
    lines = "\n".join(map(json.dumps, [typed, {**typed, "document": {"url": "ftp://a"}}]))
    fleet.cli("start", "review", "--from-file", "-", "--id", "typed", stdin=lines)
    assert agents.app.get_run("typed-1").result(PATIENCE) == verdict
    with pytest.raises(RunBlocked, match=r"document\.url.*must start with https"):
        agents.app.get_run("typed-2").result(PATIENCE)
    assert fleet.ledger.labels("typed-2") == []


def test_a_script_that_defines_its_agents_in_main_gets_its_own_types_back(embedded):
    (embedded.folder / "script.py").write_text(SCRIPT)
    embedded.start_worker(module="script.py")
    assert embedded.run(sys.executable, "script.py").stdout == "True\n"


def test_values_keep_time_zones_and_private_fields_through_inputs_steps_children_signals_and_a_new_worker(fleet):
    agents = fleet.load("tests.support.agents.detailed")
    visit = agents.Visit(
        at=datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")), towns=set("abcdefgh")
    )
    visit._booking = 7
    first = fleet.start_worker(env={"PYTHONHASHSEED": "1"})
    run = agents.tour.start(visit)
    until(lambda: '"more"' in str(run.status().reason), "the wait for a signal")
    first.stop()
    fleet.start_worker(env={"PYTHONHASHSEED": "2"})
    run.signal("more", visit)
    expected = (repr(visit), {"at", "towns"}, 7)
    assert [(repr(each), each.model_fields_set, each._booking) for each in run.result(PATIENCE)] == [expected] * 4
