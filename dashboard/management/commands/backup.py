from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from dashboard.runtime import backups


class Command(BaseCommand):
    help = "Write the database to a file, while Nixie runs or not."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **_: Any) -> None:
        backups.dump(file)
        self.stdout.write(f"Wrote {file}. It holds payloads unmasked.")
