from collections.abc import Callable
from typing import Any

from django.core.management.commands import check
from django.db import connection
from django.utils import timezone

from dashboard.notices import outbox
from dashboard.runtime import database, home
from dashboard.worker import broker
from dashboard.worker.app import worker_settings
from evidence.catalog import catalog
from evidence.config import config_path
from evidence.errors import ConfigError

MOST_SKEW = 5  # seconds


class Command(check.Command):
    help = "Say what is wrong with nixie.toml, the environment, the database or the broker."

    def handle(self, *args: Any, **options: Any) -> None:
        known, problems = catalog(), []
        checks: list[Callable[[], object]] = [
            known.check_secrets,
            outbox.check,
            worker_settings,
            broker.reach,
            _database,
        ]
        for one in checks:
            try:
                one()
            except ConfigError as error:
                problems.append(str(error))
        for problem in problems[:-1]:
            self.stderr.write(f"nixie: {problem}")
        if problems:
            raise ConfigError(problems[-1])
        super().handle(*args, **options)
        self.stdout.write(f"Configuration: {config_path() if config_path().exists() else 'none'}")
        self.stdout.write(f"Tools: {', '.join(sorted(known.tools)) or 'none'}")
        self.stdout.write(f"Python workflows: {', '.join(sorted(known.workflows)) or 'none'}")
        self.stdout.write(f"Alert channels: {', '.join(outbox.channels()) or 'none'}")


def _database() -> None:
    if home.database_is_private():
        return
    database.connect()
    database.require_migrated()
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT now(), current_setting('fsync'), current_setting('synchronous_commit')"
        )
        now, *durable = cursor.fetchone()
    if "off" in durable:
        raise ConfigError(
            "PostgreSQL has fsync or synchronous_commit off: a crash could repeat an effect"
        )
    if (skew := abs((timezone.now() - now).total_seconds())) > MOST_SKEW:
        raise ConfigError(f"This machine's clock and the database's differ by {skew:.0f} seconds")
