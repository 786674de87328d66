"""What runs inside a worker: the runner, its context, and the parts that plug into Celery."""
