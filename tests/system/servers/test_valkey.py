import pytest

from tests.system.end_to_end.test_pause import (
    test_a_worker_started_during_a_pause_starts_no_step_and_parked_runs_go_first,  # noqa: F401
)


@pytest.fixture
def broker_kind():
    return "valkey"
