"""The lanes and agents that workers have published, so that commands can check input without agent code."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from layby.broker_config.broker.backlog import QueueAddress
from layby.broker_config.coordinator.data import ALL_LANES, Snapshot
from layby.checkpoints.format.records import Model
from layby.checkpoints.names import unknown
from layby.control.deployment import Deployment
from layby.control.log.control_log import Control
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
    """In order of publication, so the last agent with a given name is its newest version."""
    plain_lanes: dict[str, QueueAddress] = {}
    """The lanes that may also carry plain Celery tasks, each with its queue."""

    def newest(self, name: str) -> AgentInfo | None:
        return next((agent for agent in reversed(self.agents) if name in (agent.name, agent.key)), None)


CATALOG = StateLog("catalog", Catalog)


def agent_key(name: str, version: str) -> str:
    return f"{name}@{version}" if version else name


def known_lanes(catalog: Catalog, control: Control, others: Iterable[str] = ()) -> set[str]:
    """The lanes that are published, held or limited, plus `others`, such as those that have runs."""
    return {*catalog.lanes, *control.held_lanes(), *control.limits, *others} - {ALL_LANES}


def require_lane(lane: str, known: Collection[str], control: Control, way_out: str = "") -> None:
    """Raise `BadInput` unless the lane is known or has ever been held. The error suggests a known lane."""
    if lane == ALL_LANES or (lane not in known and lane not in control.clocks):
        raise unknown("lane", lane, known, way_out)


def publish(
    deployment: Deployment,
    snapshot: Snapshot,
    agents: Iterable[AgentInfo],
    lanes: Iterable[str] = (),
    *,
    replace: bool,
    plain_lanes: Mapping[str, QueueAddress] | None = None,
) -> None:
    """Add agents and lanes to the catalog.

    Workers pass `replace` to overwrite what is stored about their agents. Clients do not, as their code may be older.
    """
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
