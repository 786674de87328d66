import signal
import sys

import pytest

from layby import Context, Layby
from layby.broker_config.coordinator.sqlite.coordinator import SqliteCoordinator
from layby.control.state import rows, transitions
from layby.control.status.demand import demand
from layby.errors import BadInput, Unavailable
from tests.support import inline
from tests.support.waiting import until


@pytest.fixture
def agents(fleet):
    return fleet.load("tests.support.agents.chains")


def of(fleet, lane):
    return demand(fleet.deployment(), [lane])[lane]


def test_demand_is_the_runs_that_a_worker_has_or_could_take(fleet, agents):
    agents.review.start_many([{}] * 3)
    agents.ingest.start()
    assert demand(fleet.deployment()) == {"ingest": 1, "review": 3}
    inline.work(agents.app)
    assert demand(fleet.deployment()) == {"ingest": 0, "review": 0}
    agents.review.start_many([{}] * 2)
    inline.claim(agents.app)
    assert demand(fleet.deployment(), ["review"]) == {"review": 2}


def test_a_held_lane_asks_only_for_its_running_runs_and_single_steps(fleet, agents):
    runs = agents.review.start_many([{}] * 5)
    agents.app.lane("review").pause()
    assert of(fleet, "review") == 0
    with pytest.raises(TimeoutError):
        runs[0].step(timeout=0)
    assert of(fleet, "review") == 1
    inline.work(agents.app)
    assert (of(fleet, "review"), fleet.ledger.labels(runs[0].id)) == (0, ["review0"])

    agents.app.lane("review").resume()
    inline.claim(agents.app)
    agents.app.lane("review").pause()
    assert of(fleet, "review") == 1


def test_a_limit_caps_the_demand_of_queued_runs_but_not_of_running_ones(fleet, agents):
    agents.review.start_many([{}] * 9)
    for _ in range(3):
        inline.claim(agents.app)
    for limit, wanted in ((20, 9), (5, 5), (1, 3)):
        agents.app.lane("review").limit(concurrency=limit)
        assert of(fleet, "review") == wanted


def test_with_no_worker_a_timer_counts_once_it_is_due_and_its_lane_is_not_held(fleet):
    app = Layby()

    @app.agent(lane="main")
    def nap(ctx: Context) -> None:
        ctx.sleep(3600)

    first, _ = nap.start_many([{}] * 2)
    inline.work(app)
    assert of(fleet, "main") == 0
    app.lane("main").pause()
    rows.update(fleet.deployment(), first.id, lambda row: transitions.changed(row, wake_at=row.wake_at - 3600))
    assert of(fleet, "main") == 0
    app.lane("main").resume()
    assert of(fleet, "main") == 1


def test_with_no_worker_a_backlog_counts_once_its_hold_has_expired(fleet, agents):
    agents.review.start_many([{}] * 2)
    agents.ingest.start()
    fleet.cli("pause", "ingest", "--for", "1h")
    agents.app.lane("review").pause(duration=0.5)
    until(lambda: demand(fleet.deployment()) == {"ingest": 0, "review": 2})


def test_with_no_worker_a_run_counts_although_its_client_died_before_telling_the_coordinator(embedded, monkeypatch):
    agents = embedded.load("tests.support.agents.chains")
    agents.review.start()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(SqliteCoordinator, "swap", lambda *_: sys.exit())
        agents.review.start()
    assert embedded.deployment().coordinator.run_counts().counts == {"review": {"queued": 1}}
    until(lambda: of(embedded, "review") == 2)


def test_a_lane_that_no_worker_has_published_asks_for_one_slot_unless_it_is_held(embedded):
    assert demand(embedded.deployment()) == {}
    assert of(embedded, "new") == 1
    embedded.cli("pause", "--all")
    assert of(embedded, "new") == 0
    with pytest.raises(BadInput, match="not a valid lane name"):
        of(embedded, "two words")


def test_demand_raises_in_an_outage_and_is_the_same_after_redis_is_wiped(networked):
    agents, ledger = networked.load("tests.support.agents.chains"), networked.ledger
    worker = networked.start_worker("--lanes", "review", "--concurrency", "1")
    ledger.hold("review0")
    agents.review.start_many([{}] * 4)
    agents.ingest.start_many([{}] * 2)
    until(ledger.in_flight)
    agents.app.lane("review").pause()
    assert demand(networked.deployment()) == {"ingest": 2, "review": 1}

    worker.signal_group(signal.SIGSTOP)
    networked.redis.kill()
    with pytest.raises(Unavailable):
        demand(networked.deployment())
    networked.redis.start()
    assert demand(networked.deployment()) == {"ingest": 2, "review": 1}

    worker.signal_group(signal.SIGCONT)
    ledger.release("review0")
    until(lambda: of(networked, "review") == 0)
    assert ledger.in_flight() == []
