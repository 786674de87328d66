import pytest
from amqp import PreconditionFailed
from kombu import Queue

from tests.support.waiting import PATIENCE, until
from tests.system.servers.test_sharing import test_two_deployments_share_the_servers_without_affecting_each_other  # noqa: F401
from tests.workers.plain_tasks.test_joined_app import (
    test_demand_counts_queued_and_running_tasks_but_not_a_paused_backlog,  # noqa: F401
)
from tests.workers.plain_tasks.test_pausing_tasks import (
    test_no_kind_of_task_starts_on_a_paused_lane_and_each_runs_once_afterwards,  # noqa: F401
)
from tests.workers.plain_tasks.test_unserved_queues import (
    test_a_task_on_a_queue_without_a_worker_shows_until_one_serves_it,  # noqa: F401
)


@pytest.fixture
def broker_kind():
    return "rabbitmq"


def outlast_consumer_timeout(celery):
    """Keep a message without acknowledging it, until RabbitMQ closes the channel for that."""
    with celery.connection_for_read() as connection:
        connection.Consumer([queue := Queue("overdue")], callbacks=[lambda *_: None]).consume()
        connection.Producer().publish("late", routing_key=queue.name)
        with pytest.raises(PreconditionFailed, match="timed out"):
            while True:
                connection.drain_events(timeout=PATIENCE)


def test_a_step_and_a_pause_outlast_the_consumer_timeout(networked, broker, open_shop):
    policy = {"pattern": ".*", "apply-to": "queues", "definition": {"consumer-timeout": 4000}}
    broker.rabbit.ask("PUT", f"policies/{broker.vhost}/impatient", policy)
    shop = open_shop(networked)
    worker = shop.start_worker(slots=1)
    shop.ledger.hold("think")
    run = shop.tasks.review.start()
    until(shop.ledger.in_flight)
    shop.mail.pause()
    shop.tasks.job.delay("held")

    outlast_consumer_timeout(shop.tasks.celery)
    shop.ledger.release("think")
    assert run.result(PATIENCE) == "think"
    shop.mail.resume()
    shop.finishes(["held"])
    assert shop.ledger.repeated() == []
    assert "PRECONDITION_FAILED" not in worker.log()
