import pytest

from layby.control.log import catalog
from layby.control.state import rebuild


@pytest.fixture
def published(embedded):
    """The typed agents, published in the catalog as if a worker had booted and then stopped."""
    agents, deployment = embedded.load("tests.support.agents.typed"), embedded.deployment()
    known = [agent.info for agent in (agents.review, agents.scale, agents.echo)]
    catalog.publish(deployment, rebuild.ready(deployment), known, replace=True)
    return agents


@pytest.fixture
def stored(tmp_path):
    return lambda: {path: path.read_bytes() for path in (tmp_path / "home" / "store").rglob("*") if path.is_file()}
