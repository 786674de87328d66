"""Celery's configuration, and the messages that go through its broker."""
