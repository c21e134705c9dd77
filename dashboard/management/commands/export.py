"""`nixie export`: writes letters, or the audit log, to a file."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from deadletters import exports
from deadletters.filters import AuditFilter, LetterFilter
from evidence.errors import Invalid


class Command(BaseCommand):
    """Writes what Export on a page does, as a stream."""

    help = "Write dead letters as JSON Lines, which `nixie import` reads, or as CSV."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The file, its format, and what goes into it."""
        parser.add_argument("file", nargs="?", default="-", help="default: standard output")
        parser.add_argument(
            "--format",
            dest="form",
            choices=list(exports.CONTENT_TYPES),
            help="default: csv for a file that ends in .csv, and else jsonl",
        )
        parser.add_argument(
            "--filter",
            dest="filters",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="a filter of the API, such as status=pending_review; may be repeated",
        )
        parser.add_argument("--audit", action="store_true", help="the audit log, and no letters")

    def handle(
        self, *, file: str, form: str | None, filters: list[str], audit: bool, **_: Any
    ) -> None:
        """A bad filter is refused before the file is touched."""
        if form is None:
            form = "csv" if file.lower().endswith(".csv") else "jsonl"
        if audit:
            parts = exports.entries(AuditFilter.select(_by_name(filters)), form)
        else:
            parts = exports.letters(LetterFilter.select(_by_name(filters)), form)
        if file == "-":
            for part in parts:
                self.stdout.write(part, ending="")
            return
        with Path(file).open("w", encoding="utf-8", newline="") as stream:
            stream.writelines(parts)
        self.stderr.write(f"Wrote {file}. Secrets in it are masked.", style_func=str)


def _by_name(filters: list[str]) -> dict[str, str]:
    given = {}
    for text in filters:
        name, _, value = text.partition("=")
        if name in given:
            raise Invalid(name, "is given twice")
        given[name] = value
    return given
