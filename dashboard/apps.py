from importlib import import_module

from django.apps import AppConfig
from django.contrib.admin import apps as admin


class DashboardConfig(AppConfig):
    name = "dashboard"
    default = True
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        import_module("dashboard.worker.app")  # it listens for work that needs a worker woken


class AdminConfig(admin.SimpleAdminConfig):
    """No autodiscovery: dashboard.web.admin has a site of its own, which only the URLs load."""

    default = False
