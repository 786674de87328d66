"""Settings, the coordinators, and the set-up of Celery and kombu."""
