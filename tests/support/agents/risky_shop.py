"""The app of `shop`, with one of each Celery setting that a worker warns about at boot."""

from celery.worker import strategy
from kombu import Queue
from kombu.common import Broadcast

from tests.support.agents.shop import celery

celery.conf.task_queues += [Broadcast("everyone"), Queue("odd/name"), Queue("capped", max_length=10)]


@celery.task(name="bulk", Strategy=staticmethod(strategy.default))
def bulk():
    pass


@celery.task(name="perishable", expires=60)
def perishable():
    pass
