"""`Layby`: a set of agents, and the way to a deployment."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from layby.agent import Agent
from layby.broker_config.settings import Settings
from layby.checkpoints.names import check_name
from layby.checkpoints.per_process import PerProcess
from layby.control import runs
from layby.control.deployment import Deployment
from layby.errors import BadInput
from layby.lane import Lane
from layby.run import Run
from layby.workers.context import AsyncContext, Context

if TYPE_CHECKING:
    from celery import Celery

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[AsyncContext, P], Coroutine[Any, Any, R]], /) -> Agent[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], R], /) -> Agent[P, R]: ...


class Layby:
    """Settings come from the environment. Give a Celery app to join it; otherwise Layby makes its own."""

    def __init__(self, celery_app: Celery | None = None) -> None:
        if celery_app is not None and not hasattr(celery_app, "steps"):
            raise BadInput(f"Layby() takes a Celery app or nothing, not a {type(celery_app).__name__}.")
        self._joined = celery_app
        self._agents: dict[str, Agent[..., Any]] = {}
        self._deployment = PerProcess(lambda: Deployment(self._settings, lambda: self.celery))
        # A joined app may be configured after this line, so its settings are read on first use.
        _ = self._settings if celery_app is None else self.celery

    @cached_property
    def celery(self) -> Celery:
        """The Celery app, for `celery -A MODULE:celery ...`."""
        from layby.broker_config.celery_app import make_celery
        from layby.workers.bootsteps import install

        celery = make_celery(self._settings) if self._joined is None else self._joined
        install(celery, self._deployment, self._agents, joined=self._joined is not None)
        return celery

    def agent(self, *, lane: str, name: str | None = None, version: str | int = "") -> _Decorator:
        """Make a function an agent, whose runs go through the Celery queue named `lane`."""

        def register(function: Callable[..., Any]) -> Agent[..., Any]:
            known_as = getattr(function, "__name__", "") if name is None else name
            agent: Agent[..., Any] = Agent(function, known_as, lane, str(version), self._deployment)
            if self._agents.setdefault(agent.key, agent) is not agent:
                raise BadInput(f'This app has two agents called "{agent.key}". Give one a name= or a version=.')
            return agent

        return cast(_Decorator, register)

    def get_run(self, run_id: str) -> Run[Any]:
        """A handle to a run that any process started."""
        agent = self._agents.get(runs.require(self._deployment(), run_id).agent)
        return Run(run_id, self._deployment, agent.result_codec if agent else None)

    def lane(self, name: str) -> Lane:
        check_name("lane name", name)
        return Lane(name, self._deployment, lambda: {agent.lane for agent in self._agents.values()})

    @cached_property
    def _settings(self) -> Settings:
        return Settings.load((self._joined.conf.broker_url or "") if self._joined else "")
