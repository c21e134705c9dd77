"""`nixie import`: takes in failures that other systems recorded."""

import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from deadletters.outside import imports

SECONDS_BETWEEN_REPORTS = 2


class Command(BaseCommand):
    """Reads a file of any length, as a stream."""

    help = "Take in dead letters from a file of interchange records."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The file, and --dry-run."""
        parser.add_argument(
            "file", help="one object, a JSON array or JSON Lines; - is standard input"
        )
        parser.add_argument("--dry-run", action="store_true", help="only say what would happen")

    def handle(self, *, file: str, dry_run: bool, **_: Any) -> None:
        """Import, with progress on standard error. Exit with 1 if any record was refused."""
        reported_at = time.monotonic()
        with sys.stdin.buffer if file == "-" else open(file, "rb") as stream:
            for progress in imports.run(
                stream, Path(file).name, actor=COMMAND_LINE, dry_run=dry_run
            ):
                for refusal in progress.refusals:
                    self.stderr.write(refusal)
                if time.monotonic() - reported_at > SECONDS_BETWEEN_REPORTS:
                    self.stderr.write(f"So far: {progress}")
                    reported_at = time.monotonic()
        if dry_run:
            self.stdout.write(f"Dry run, so nothing was stored: {progress}.")
        else:
            self.stdout.write(f"{progress}.")
        if progress.counts["refused"]:
            sys.exit(1)
