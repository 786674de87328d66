"""Runs the tests that every store must pass on SeaweedFS."""

import pytest

from tests.checkpoints.stores import test_stores
from tests.checkpoints.stores.test_stores import on_s3, store  # noqa: F401
from tests.support.servers import SeaweedServer

CONTRACT = {
    name: test
    for name, test in vars(test_stores).items()
    if name.startswith("test_") and test.__code__.co_varnames[0] in ("store", "open_store")
}
assert "test_exactly_one_of_many_racing_writers_wins" in CONTRACT
globals().update(CONTRACT)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with SeaweedServer(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def writers():
    """Few writers race, because SeaweedFS answers the writers of one key in turn, up to a second apart."""
    return 3


@pytest.fixture
def open_store(on_s3):  # noqa: F811
    return on_s3
