"""`nixie restore`: loads what `nixie backup` wrote."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, call_command

from dashboard.runtime import backups
from evidence.catalog import catalog
from evidence.errors import ConfigError


class Command(BaseCommand):
    """Loads, migrates and holds."""

    help = "Fill an empty database from a backup, and hold everything."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The file, and --complete."""
        parser.add_argument("file", type=Path, help="what `nixie backup` wrote")
        parser.add_argument(
            "--complete", action="store_true", help="nothing ran after the backup, so do not hold"
        )

    def handle(self, *, file: Path, complete: bool, **_: Any) -> None:
        """Restore, and hold unless the backup is known to be complete."""
        if not complete and not catalog().providers:  # refuse now, not with the database filled
            raise ConfigError(
                "There is no provider to pause. Name your nixie.toml in NIXIE_CONFIG. If all your "
                "runs are guarded, use `nixie restore --complete`, and then `nixie hold`."
            )
        backups.load(file)
        call_command("migrate", verbosity=0, skip_checks=True)
        self.stdout.write(f"Restored {file}.")
        if not complete:
            call_command("hold", stdout=self.stdout)
