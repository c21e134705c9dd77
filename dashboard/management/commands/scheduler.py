"""`nixie scheduler`: the process that keeps the time."""

from typing import Any

from django.core.management import BaseCommand

from dashboard.notices import outbox
from dashboard.worker import broker
from dashboard.worker.app import app
from evidence.catalog import catalog


class Command(BaseCommand):
    """Runs Celery beat."""

    help = "Send alerts, and have the workers do the periodic jobs: batches, rules, reports."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        """Check the configuration, then run until stopped."""
        catalog()  # refuses a bad nixie.toml now
        outbox.check()
        broker.check()
        app.Beat(quiet=True, redirect_stdouts=False).run()
