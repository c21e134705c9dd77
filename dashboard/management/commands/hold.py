"""`nixie hold`: stops all work after the database was put back to an earlier time."""

from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from deadletters.recovery import pause_everything
from evidence import recovery


class Command(BaseCommand):
    """For a restore that was made without `nixie restore`."""

    help = "After a restore: pause every provider, and treat unfinished effects as doubt."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        """Hold everything, and say what a person must resume."""
        runs = pause_everything(
            actor=COMMAND_LINE, reason="The database was restored from a backup."
        )
        self.stdout.write(f"Runs that may have gone on since the backup: {runs:,}.")
        self.stdout.write(f"Paused: {', '.join(recovery.providers_to_pause())}, and all batches.")
        self.stdout.write("Rules are off. Resume each on its page.")
