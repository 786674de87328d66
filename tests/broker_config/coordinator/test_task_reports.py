"""The contract of both coordinators' gate for plain Celery tasks."""

import pytest

from layby.broker_config.coordinator.data import ALL_LANES, TaskReport
from tests.broker_config.coordinator.shorthand import hold, made_ready

IDLE, ENTERING = {"a": "", "b": ""}, {"a": "one", "b": "two"}


@pytest.fixture
def coordinator(connect):
    return made_ready(connect())


def texts(coordinator, lane):
    return [report.text for report in coordinator.task_reports(lane, 600)]


@pytest.mark.parametrize("held", [["a"], [ALL_LANES, "-b"]])
def test_tasks_are_admitted_and_counted_in_one_call_and_only_on_open_lanes(coordinator, held):
    hold(coordinator, 1, *held)
    assert coordinator.report_tasks("w", 1, {"a": "old", "b": ""}, ENTERING) == ["b"]
    assert (texts(coordinator, "a"), texts(coordinator, "b")) == (["old"], ["two"])


def test_before_the_state_is_ready_reports_are_kept_but_no_task_is_admitted_and_no_report_is_returned(connect):
    coordinator = connect()
    assert coordinator.report_tasks("w", 1, {"a": "old", "b": ""}, ENTERING) is None
    assert coordinator.task_reports("a", 600) is None
    assert (texts(made_ready(coordinator), "a"), texts(coordinator, "b")) == (["old"], [])
    assert coordinator.report_tasks("w", 2, {}, {}) == []


def test_a_report_replaces_that_workers_previous_report_on_the_lanes_that_it_names(coordinator):
    for member in "vw":
        assert coordinator.report_tasks(member, 1, IDLE, ENTERING) == ["a", "b"]
    assert coordinator.report_tasks("v", 2, {"a": ""}, {}) == []
    assert coordinator.task_reports("a", 600) == [TaskReport("w", "one", False)]
    assert texts(coordinator, "b") == ["two", "two"]


def test_a_report_that_arrives_late_hides_no_task_and_admits_none(coordinator):
    coordinator.report_tasks("w", 10, IDLE, {"a": '["\u00e9 1\\n"]'})
    assert coordinator.report_tasks("w", 9, IDLE, {"b": "two"}) == []
    assert (texts(coordinator, "a"), texts(coordinator, "b")) == (['["\u00e9 1\\n"]'], [])


def test_a_retired_workers_tasks_are_lost_until_it_returns_or_their_report_expires(coordinator):
    coordinator.report_tasks("w", 1, IDLE, ENTERING)
    assert [member.id for member in coordinator.members()] == ["w"]
    assert coordinator.task_reports("a", 0) == [TaskReport("w", "one", False)]
    coordinator.retire("w")
    assert coordinator.task_reports("a", 600) == [TaskReport("w", "one", True)]
    assert coordinator.task_reports("b", 0) == []
    coordinator.beat("w", "back")
    assert (coordinator.task_reports("a", 600), texts(coordinator, "b")) == ([TaskReport("w", "one", False)], [])
