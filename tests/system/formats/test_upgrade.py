"""`layby upgrade`, which moves a deployment from format 1 to format 2."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from layby import BadInput
from layby.checkpoints.format import envelope
from layby.checkpoints.format.run_objects import find_start
from layby.control.state import rebuild
from layby.control.upgrade import require_format
from tests.support.formats import stay_at_format_1
from tests.support.waiting import PATIENCE
from tests.system.formats.test_mixed_fleet import objects


def at_format_1(fleet):
    stay_at_format_1(fleet.deployment())
    return fleet.load("tests.support.agents.chains")


def format_of_run(fleet, run):
    return find_start(fleet.deployment().store, run.id).format


def test_a_new_deployment_needs_no_upgrade(embedded):
    assert "already has format 2. Nothing was changed." in embedded.cli("upgrade").stdout
    assert embedded.json("audit")["events"] == []


def test_an_upgrade_is_one_audited_record_and_a_second_changes_nothing(fleet):
    agents = at_format_1(fleet)
    agents.review.start()
    agents.app.lane("review").pause("stays")
    before = objects(fleet)

    assert fleet.json("upgrade", "--reason", "all replaced") == {"format": 2, "changed": True}
    after = objects(fleet)
    assert [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)] == [
        "control/0000000002.json"
    ]
    event = next(agents.app.audit())
    assert (event.action, event.reason, event.detail) == ("upgrade", "all replaced", "from format 1 to 2")
    assert agents.app.verify_audit().problems == []
    assert [hold.reason for hold in agents.app.lane("review").status().holds] == ["stays"]

    assert fleet.json("upgrade") == {"format": 2, "changed": False}
    assert agents.app.upgrade() is False
    assert objects(fleet) == after


def test_only_one_of_several_concurrent_upgrades_is_recorded(fleet):
    agents = at_format_1(fleet)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: fleet.json("upgrade"), range(3)))

    assert sorted((each["format"], each["changed"]) for each in answers) == [(2, False), (2, False), (2, True)]
    assert [event.action for event in agents.app.audit()] == ["upgrade"]


def test_processes_that_are_running_move_to_the_new_format_and_older_runs_keep_theirs(fleet):
    agents = at_format_1(fleet)
    fleet.start_worker()
    fleet.ledger.hold("review1")
    before = agents.review.start()
    fleet.cli("upgrade")
    after = agents.review.start()
    fleet.ledger.release("review1")

    assert [run.result(PATIENCE) for run in (before, after)] == [3, 3]
    forks = [run.fork("review2") for run in (before, after)]
    assert [format_of_run(fleet, run) for run in (before, after, *forks)] == [1, 2, 1, 2]
    assert {envelope.format_of(data) for key, data in objects(fleet).items() if after.id in key} == {2}


def test_a_wiped_redis_neither_upgrades_a_deployment_nor_undoes_its_upgrade(networked):
    agents = at_format_1(networked)
    agents.review.start()
    networked.redis.client().flushall()
    assert format_of_run(networked, agents.review.start()) == 1

    networked.redis.client().flushall()
    assert networked.json("upgrade")["changed"]
    networked.redis.client().flushall()
    rebuild.ready(fresh := networked.deployment())
    assert (fresh.format, format_of_run(networked, agents.review.start())) == (2, 2)
    assert not networked.json("upgrade")["changed"]


def test_what_needs_the_new_format_is_refused_until_the_upgrade_and_the_error_names_the_command(embedded):
    at_format_1(embedded)
    deployment = embedded.deployment()
    with pytest.raises(BadInput, match=r"This needs storage format 2.*run: layby upgrade"):
        require_format(deployment, 2, "This")

    embedded.cli("upgrade")
    require_format(deployment, 2, "This")
