from typing import Any

from django.core.management import BaseCommand

from dashboard import broker
from dashboard.celery import app
from evidence.catalog import catalog


class Command(BaseCommand):
    help = "Have the workers do the periodic chores: batches, look-ups and charts."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        catalog()
        broker.check()
        app.Beat(quiet=True, redirect_stdouts=False).run()
