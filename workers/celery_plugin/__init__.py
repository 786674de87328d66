"""Connects a worker's parts to Celery."""
