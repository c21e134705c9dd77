"""`nixie scheduler`: the process that keeps the time."""

from typing import Any

from django.core.management import BaseCommand

from dashboard.notices import outbox
from dashboard.worker import broker
from dashboard.worker.app import app
from evidence.catalog import catalog


class Command(BaseCommand):
    """Runs Celery beat."""

    help = "Measure, alert and report, and have the workers run batches, rules and look-ups."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        """Check the configuration, then run until stopped."""
        catalog()  # refuses a bad nixie.toml now
        outbox.check()
        broker.check()
        app.Beat(quiet=True, redirect_stdouts=False).run()
