"""`nixie check`: finds mistakes in a deployment."""

from collections.abc import Callable
from typing import Any

from django.core.management.commands import check
from django.db import connection
from django.utils import timezone

from dashboard.notices import outbox
from dashboard.runtime import database, home
from dashboard.worker import broker
from dashboard.worker.engine import worker_settings
from evidence.catalog import catalog
from evidence.config import config_path
from evidence.errors import ConfigError

MOST_SKEW = 5  # seconds


class Command(check.Command):
    """Nixie's own checks, and then Django's."""

    help = "Say what is wrong with nixie.toml, the environment, the database or the broker."

    def handle(self, *args: Any, **options: Any) -> None:
        """Name every problem, or else sum up the configuration."""
        known = catalog()
        if problems := _problems():
            for problem in problems[:-1]:
                self.stderr.write(f"nixie: {problem}")
            raise ConfigError(problems[-1])  # printed like the others, and sets the exit status
        super().handle(*args, **options)
        self.stdout.write(f"Configuration: {config_path() if config_path().exists() else 'none'}")
        self.stdout.write(f"Tools: {_listed(sorted(known.tools))}")
        self.stdout.write(f"Python workflows: {_listed(sorted(known.workflows))}")
        self.stdout.write(f"Alert channels: {_listed(outbox.channels())}")


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"


def _problems() -> list[str]:
    checks: list[Callable[[], object]] = [
        catalog().check_secrets,
        outbox.check,
        worker_settings,
        broker.reach,
        _check_database,
    ]
    problems = []
    for run_check in checks:
        try:
            run_check()
        except ConfigError as error:
            problems.append(str(error))
    return problems


def _check_database() -> None:
    if home.database_is_private():
        return
    database.connect()
    database.require_migrated()
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT now(), current_setting('fsync'), current_setting('synchronous_commit')"
        )
        now, fsync, synchronous_commit = cursor.fetchone()
    if "off" in (fsync, synchronous_commit):
        raise ConfigError(
            "PostgreSQL has fsync or synchronous_commit off: a crash could repeat an effect"
        )
    if (skew := abs((timezone.now() - now).total_seconds())) > MOST_SKEW:
        raise ConfigError(f"This machine's clock and the database's differ by {skew:.0f} seconds")
