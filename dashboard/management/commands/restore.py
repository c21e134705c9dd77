from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, call_command

from dashboard.runtime import backups
from evidence import recovery


class Command(BaseCommand):
    help = "Fill an empty database from a backup, and hold everything."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument(
            "--complete", action="store_true", help="nothing ran after the backup, so do not hold"
        )

    def handle(self, *, file: Path, complete: bool, **_: Any) -> None:
        if not complete:
            recovery.providers_to_pause()  # refuse now, and not with the database filled
        backups.load(file)
        call_command("migrate", verbosity=0, skip_checks=True)
        self.stdout.write(f"Restored {file}.")
        if not complete:
            call_command("hold", stdout=self.stdout)
