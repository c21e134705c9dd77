from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from deadletters import retention

LABELS = {"remove": "Runs", "empty": "Runs' payloads", "purge": "Test runs"}


class Command(BaseCommand):
    help = "Apply the [retention] ages now, or purge test runs."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="only count")
        parser.add_argument("--tests", action="store_true", help="remove finished test runs")

    def handle(self, *, dry_run: bool, tests: bool, **_: Any) -> None:
        jobs = [retention.purge()] if tests else retention.jobs()
        for job in jobs:
            count = job.runs.count() if dry_run else sum(retention.carry_out(job, COMMAND_LINE))
            self.stdout.write(
                f"{LABELS[job.name]} {'to remove' if dry_run else 'removed'}: {count:,}"
            )
        if not jobs:
            self.stdout.write("nixie.toml sets no [retention] age, so everything is kept.")
