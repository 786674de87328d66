"""Shell completion. It only reads the store, and offers nothing if that fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from layby.broker_config.settings import Settings
from layby.checkpoints.names import check_name
from layby.control.deployment import Deployment
from layby.control.log.catalog import CATALOG
from layby.control.log.control_log import CONTROL_LOG
from layby.control.runs import lookup
from layby.errors import LaybyError

_MOST = 100


def lanes(incomplete: str) -> list[str]:
    return _offer(incomplete, lambda deployment: CATALOG.latest(deployment, None).state.lanes)


def agents(incomplete: str) -> list[str]:
    return _offer(incomplete, lambda deployment: (each.name for each in CATALOG.latest(deployment, None).state.agents))


def holds(incomplete: str) -> list[str]:
    return _offer(
        incomplete, lambda deployment: (each.name for each in CONTROL_LOG.latest(deployment, None).state.holds)
    )


def run_ids(incomplete: str) -> list[str]:
    return _offer(
        incomplete,
        lambda deployment: lookup.ids_starting_with(deployment, incomplete and check_name("", incomplete), _MOST),
    )


def _offer(incomplete: str, known: Callable[[Deployment], Iterable[str]]) -> list[str]:
    try:
        return sorted({name for name in known(Deployment(Settings.load())) if name.startswith(incomplete)})
    except LaybyError:
        return []
