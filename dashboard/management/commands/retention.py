"""`nixie retention`: removes old runs, or test runs."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from dashboard.notices import forgetting
from deadletters import retention

LABELS = {"remove": "Runs", "empty": "Runs' payloads", "purge": "Test runs"}


class Command(BaseCommand):
    """Does at once what the workers do bit by bit."""

    help = "Apply the [retention] ages now, or purge test runs."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """--dry-run and --tests."""
        parser.add_argument("--dry-run", action="store_true", help="only count")
        parser.add_argument("--tests", action="store_true", help="remove finished test runs")

    def handle(self, *, dry_run: bool, tests: bool, **_: Any) -> None:
        """Carry out or count each job, with a line for each."""
        jobs = [retention.purge()] if tests else retention.jobs()
        for job in jobs:
            if dry_run:
                self.stdout.write(f"{LABELS[job.name]} to remove: {job.runs.count():,}")
            else:
                removed = sum(retention.carry_out(job, COMMAND_LINE))
                self.stdout.write(f"{LABELS[job.name]} removed: {removed:,}")
        if jobs and not dry_run:
            retention.drop_leftovers()
            forgetting.follow_causes()
        if not jobs:
            self.stdout.write("nixie.toml sets no [retention] age, so everything is kept.")
