"""`nixie import`: takes in failures that other systems recorded."""

import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from dashboard.runtime import memory
from deadletters.outside import imports
from deadletters.outside.files.formats import FORMATS
from deadletters.outside.files.previews import Preview
from deadletters.outside.files.reading import Options
from deadletters.outside.formats.mapped import FIELDS

SECONDS_BETWEEN_REPORTS = 2


class Command(BaseCommand):
    """Reads a file of any length, as a stream."""

    help = "Take in dead letters from a file: Nixie's, SQS's, RabbitMQ's, Flower's or any other."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The file, how to read it, and --dry-run."""
        parser.add_argument("file", help="JSON, JSON Lines or CSV; - is standard input")
        parser.add_argument(
            "--format", choices=FORMATS, default="nixie", help="the system that wrote the file"
        )
        parser.add_argument(
            "--source",
            default="",
            metavar="NAME",
            help="the source in nixie.toml to which a replay goes, for records that name none",
        )
        parser.add_argument(
            "--field",
            action="append",
            default=[],
            metavar="NAME=PATH",
            help="where another system's records have a field, like taskId=job.id; "
            f"repeat it for any of {', '.join(FIELDS)}",
        )
        parser.add_argument(
            "--time-zone",
            default="",
            metavar="ZONE",
            help="the zone of mapped times that name none, like UTC or Europe/Berlin",
        )
        parser.add_argument(
            "--dry-run",
            action="store_true",
            help="store nothing, and show the first letters as they would be",
        )

    def handle(self, *, file: str, dry_run: bool, **given: Any) -> None:
        """Import, with progress on standard error. Exit with 1 if any record was refused."""
        options = Options.of(
            format=given["format"],
            fields=given["field"],
            source=given["source"],
            time_zone=given["time_zone"],
        )
        memory.collect_less()
        reported_at = time.monotonic()
        with sys.stdin.buffer if file == "-" else open(file, "rb") as stream:
            for progress in imports.run(
                stream, Path(file).name, actor=COMMAND_LINE, dry_run=dry_run, options=options
            ):
                for refusal in progress.refusals:
                    self.stderr.write(refusal)
                if time.monotonic() - reported_at > SECONDS_BETWEEN_REPORTS:
                    self.stderr.write(f"So far: {progress}")
                    reported_at = time.monotonic()
        if dry_run:
            self._show(progress.previews, options)
            self.stdout.write(f"Dry run, so nothing was stored: {progress}.")
        else:
            self.stdout.write(f"{progress}.")
        if progress.counts["refused"]:
            sys.exit(1)

    def _show(self, previews: list[Preview], options: Options) -> None:
        output = self.stdout
        if options == imports.AS_EXPORTED:  # scripts rely on its standard output being one line
            output = self.stderr
        for preview in previews:
            lines = [f"{label + ':':<17}{fact}\n" for label, fact in preview.items()]
            output.write("".join(lines) + "\n", style_func=str)
