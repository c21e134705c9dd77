"""`nixie erase`: removes a person from the database."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from dashboard.erasure import erasing, finding, wording
from evidence.errors import Conflict
from evidence.masking import mask_text


class Command(BaseCommand):
    """Erases all or nothing, and says what it cannot reach."""

    help = "Erase a person from runs, letters, notes, alerts, reports and the audit log."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The subject, --dry-run and --reason."""
        parser.add_argument("subject", help="a run's subject, or a mail address")
        parser.add_argument("--dry-run", action="store_true", help="only say what would go")
        parser.add_argument("--reason", default="", help="for the audit log, such as a ticket")

    def handle(self, *, subject: str, dry_run: bool, reason: str, **_: Any) -> None:
        """A dry run ends as the erasure would: with an error while there is open work."""
        if dry_run:
            found = finding.find(subject, actor=COMMAND_LINE)
            self.stdout.write("A dry run: nothing was changed. It would erase:")
        else:
            found = erasing.erase(subject, actor=COMMAND_LINE, reason=reason)
            self.stdout.write("Erased:" if any(found.counts.values()) else "Nothing to erase:")
        for name, count in found.counts.items():
            self.stdout.write(f"  {wording.COUNTS[name]}: {count:,}")
        self._list(
            "Their runs also name these. Erase any that is the same person:",
            [mask_text(name) for name in found.other_names],
        )
        self._list("Left as it is:", wording.left(found))
        self._list("Out of Nixie's reach:", wording.OUT_OF_REACH)
        if found.must_wait:
            raise Conflict("\n".join(wording.open_work(found)))

    def _list(self, heading: str, lines: list[str]) -> None:
        if lines:
            self.stdout.write("\n  ".join([heading, *lines]))
