"""The Django project: settings, pages, sign-in, the Celery app and the local runtime."""
