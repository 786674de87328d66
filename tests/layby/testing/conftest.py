import pytest

from layby import Layby


@pytest.fixture
def agent():
    """The decorator of a new app."""
    return Layby().agent(lane="main")
