"""The agents of `chains`, with Celery set to deliver an unacknowledged message again after one second."""

from tests.support.agents.chains import app, review  # noqa: F401

app.celery.conf.broker_transport_options["visibility_timeout"] = 1
