"""Pauses the tasks of a joined Celery app."""
