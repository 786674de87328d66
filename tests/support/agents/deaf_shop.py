"""The app of `shop`, on a worker that is never told of holds, so that only the gate can stop its tasks."""

from unittest import mock

from layby.workers.process.known_rules import KnownRules
from tests.support.agents.shop import celery  # noqa: F401

mock.patch.object(KnownRules, "update_holds", lambda self, number, held: None).start()
