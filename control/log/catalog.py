"""The lanes and agents that workers have published, so that commands can check input without agent code."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from layby.broker_config.broker.backlog import QueueAddress
from layby.broker_config.coordinator.data import Snapshot
from layby.checkpoints.format.records import Model
from layby.control.deployment import Deployment
from layby.control.log.state_log import Head, StateLog


class AgentInfo(Model):
    name: str
    version: str = ""
    lane: str
    input_schema: dict[str, Any] = {}

    @property
    def key(self) -> str:
        return agent_key(self.name, self.version)


class Catalog(Model):
    lanes: list[str] = []
    agents: list[AgentInfo] = []
    """In order of publication, so the last of a name is its newest version."""
    plain_lanes: dict[str, QueueAddress] = {}
    """Those that may also carry plain Celery tasks."""

    def newest(self, name: str) -> AgentInfo | None:
        return next((agent for agent in reversed(self.agents) if name in (agent.name, agent.key)), None)


CATALOG = StateLog("catalog", Catalog)


def agent_key(name: str, version: str) -> str:
    return f"{name}@{version}" if version else name


def publish(
    deployment: Deployment,
    snapshot: Snapshot,
    agents: Iterable[AgentInfo],
    lanes: Iterable[str] = (),
    *,
    replace: bool,
    plain_lanes: Mapping[str, QueueAddress] | None = None,
) -> None:
    """Workers `replace` what is known of their agents. A client's code may be older, so it only adds."""
    agents, lanes = list(agents), list(lanes)

    def decide(head: Head[Catalog]) -> Catalog | None:
        known = {agent.key: agent for agent in head.state.agents}
        for agent in agents:
            if replace or agent.key not in known:
                known[agent.key] = agent
        all_lanes = sorted({*head.state.lanes, *lanes, *(agent.lane for agent in agents)})
        plain = {**head.state.plain_lanes, **(plain_lanes or {})}
        catalog = Catalog(lanes=all_lanes, agents=list(known.values()), plain_lanes=plain)
        return None if catalog == head.state else catalog

    CATALOG.publish(deployment, snapshot, CATALOG.append(deployment, CATALOG.latest(deployment, snapshot), decide))
