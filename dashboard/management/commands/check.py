"""`nixie check`: finds mistakes in a deployment."""

from typing import Any

from django.core.management.commands import check

from dashboard import diagnosis
from dashboard.notices import outbox
from evidence.catalog import catalog
from evidence.config import config_path


class Command(check.Command):
    """Nixie's own checks, and then Django's."""

    help = "Say what is wrong with nixie.toml, the environment, the database or the broker."

    def handle(self, *args: Any, **options: Any) -> None:
        """Name every problem, or else sum up the configuration."""
        diagnosis.check_everything()
        known = catalog()
        super().handle(*args, **options)
        self.stdout.write(f"Configuration: {config_path() if config_path().exists() else 'none'}")
        self.stdout.write(f"Tools: {_listed(sorted(known.tools))}")
        self.stdout.write(f"Python workflows: {_listed(sorted(known.workflows))}")
        self.stdout.write(f"Alert channels: {_listed(outbox.channels())}")


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"
