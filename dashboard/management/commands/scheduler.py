"""`nixie scheduler`: the process that keeps the time."""

from typing import Any

from celery.apps.beat import Beat
from django.core.management import BaseCommand

from dashboard.notices import outbox
from dashboard.worker import broker
from dashboard.worker.app import app
from evidence.catalog import catalog


class InterruptibleBeat(Beat):
    """Celery beat, which a signal interrupts as it does any other command."""

    def install_sync_handler(self, service: Any) -> None:
        """Celery's handler signs off at once, and would wait forever for a query that it cut into.

        Without it, beat unwinds first and signs off after."""


class Command(BaseCommand):
    """Runs Celery beat."""

    help = "Measure, alert and report, and have the workers run batches, rules and look-ups."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        """Check the configuration, then run until stopped."""
        catalog()  # refuses a bad nixie.toml now
        outbox.check()
        broker.check()
        InterruptibleBeat(app=app, quiet=True, redirect_stdouts=False).run()
