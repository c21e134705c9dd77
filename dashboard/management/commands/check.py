from typing import Any

from django.core.management.commands import check

from dashboard import broker
from dashboard.celery import concurrency
from dashboard.notices import outbox
from dashboard.runtime import database, home
from evidence.catalog import catalog
from evidence.config import config_path


class Command(check.Command):
    help = "Check nixie.toml, its secrets, the environment and the database's address."

    def handle(self, *args: Any, **options: Any) -> None:
        known = catalog()
        known.check_secrets()
        outbox.check()
        concurrency()
        broker.check()
        if not home.database_is_private():
            database.connect()
        super().handle(*args, **options)
        self.stdout.write(f"Configuration: {config_path() if config_path().exists() else 'none'}")
        self.stdout.write(f"Tools: {', '.join(sorted(known.tools)) or 'none'}")
        self.stdout.write(f"Python workflows: {', '.join(sorted(known.workflows)) or 'none'}")
