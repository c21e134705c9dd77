"""Tests that need only the client, Celery and pytest, and so run on its oldest Python."""
