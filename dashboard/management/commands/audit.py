"""`nixie audit`: checks that the audit log has not been altered."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from deadletters import audit
from evidence.errors import Conflict


class Command(BaseCommand):
    """Walks the whole chain."""

    help = "Verify the audit log's chain of hashes."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The one action, `verify`."""
        actions = parser.add_subparsers(dest="action", required=True)
        verify = actions.add_parser("verify", help="check every entry and print the head")
        verify.add_argument(
            "--head", metavar="HASH", help="a head noted earlier, which must still be in the log"
        )

    def handle(self, *, head: str | None, **_: Any) -> None:
        """Print the head, or fail with the first problem."""
        if head:
            head = head.strip().lower()
        result = audit.verify(head)
        if result.problem:
            raise Conflict(result.problem)
        self.stdout.write(
            f"The audit log is intact. Entries: {result.entries}. Head: {result.head}"
        )
        if head and (replaced := audit.replaced_since(head)):
            count = len(set().union(*replaced.values()))
            self.stdout.write(
                f"Entries whose text was replaced since that head: {count:,}. "
                f"Entries that did so: {', '.join(map(str, replaced))}. "
                "Check that each belongs to an erasure that you know of."
            )
