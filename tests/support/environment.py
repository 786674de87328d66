"""Keeps the developer's settings and credentials out, so that nothing here can reach a real deployment."""

import os


def without_settings():
    return {name: value for name, value in os.environ.items() if not name.startswith(("LAYBY_", "AWS_", "CELERY_"))}
