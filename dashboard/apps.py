"""The Django apps of this package."""

from django.apps import AppConfig
from django.contrib.admin import apps as admin


class DashboardConfig(AppConfig):
    """Pages, accounts, measures and notices."""

    name = "dashboard"
    default = True
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        """Keep every query within the reach of whoever it is made for."""
        from dashboard.access.scoping import compiler

        compiler.install()


class AdminConfig(admin.SimpleAdminConfig):
    """No autodiscovery: dashboard.web.admin has a site of its own, which only the URLs load."""

    default = False
