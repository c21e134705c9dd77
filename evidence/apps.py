"""Registers this package with Django."""

from django.apps import AppConfig


class EvidenceConfig(AppConfig):
    """The app that holds runs, steps and attempts."""

    name = "evidence"
    default_auto_field = "django.db.models.BigAutoField"
