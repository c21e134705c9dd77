"""What runs in the background: the Celery app, its broker and the periodic jobs."""
