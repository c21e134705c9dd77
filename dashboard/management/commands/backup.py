"""`nixie backup`: dumps the database."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from dashboard.runtime import backups


class Command(BaseCommand):
    """Writes a file that `nixie restore` reads."""

    help = "Write the database to a file, while Nixie runs or not."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The file to write."""
        parser.add_argument("file", type=Path, help="where to write the backup")

    def handle(self, *, file: Path, **_: Any) -> None:
        """Dump, and warn of what the file holds."""
        backups.dump(file)
        self.stdout.write(f"Wrote {file}. It holds payloads unmasked.")
