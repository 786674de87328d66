import pytest

from layby import Layby


@pytest.fixture
def app():
    return Layby()


@pytest.fixture
def calls():
    return []
