import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from deadletters.outside import imports


class Command(BaseCommand):
    help = "Take in dead letters from a file of interchange records."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "file", help="one object, a JSON array or JSON Lines; - is standard input"
        )
        parser.add_argument("--dry-run", action="store_true", help="only say what would happen")

    def handle(self, *, file: str, dry_run: bool, **_: Any) -> None:
        said = time.monotonic()
        with sys.stdin.buffer if file == "-" else open(file, "rb") as stream:
            for progress in imports.run(
                stream, Path(file).name, actor=COMMAND_LINE, dry_run=dry_run
            ):
                for refusal in progress.refusals:
                    self.stderr.write(refusal)
                if time.monotonic() - said > 2:
                    self.stderr.write(f"So far: {progress}")
                    said = time.monotonic()
        self.stdout.write(f"{'Dry run, so nothing was stored: ' * dry_run}{progress}.")
        if progress.counts["refused"]:
            sys.exit(1)
