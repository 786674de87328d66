"""Applies pauses to plain tasks, which are the ordinary Celery tasks of an app that Layby has joined."""
