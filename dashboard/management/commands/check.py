"""`nixie check`: finds mistakes in a deployment."""

from typing import Any

from django.conf import settings
from django.core import checks
from django.core.management.base import CommandError, CommandParser
from django.core.management.commands import check

from dashboard import diagnosis
from dashboard.management.team_checks import check_teams
from dashboard.notices import channels
from dashboard.views import signin
from deadletters import deploys
from evidence.catalog import catalog
from evidence.config import config, config_path
from evidence.engine import dry_run
from evidence.masking import safe_text, secrets_in


class Command(check.Command):
    """Nixie's own checks, and then Django's."""

    help = "Say what is wrong with nixie.toml, the environment, the database or the broker."

    def add_arguments(self, parser: CommandParser) -> None:
        """Django's options, and `--runs`."""
        super().add_arguments(parser)
        parser.add_argument(
            "--runs", action="store_true", help="name the live runs that this code would stop"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        """Name every problem, or else sum up the configuration."""
        diagnosis.check_everything()
        known = catalog()
        checks.register(check_teams, checks.Tags.security, deploy=True)
        super().handle(*args, **options)
        self.stdout.write(f"Configuration: {config_path() if config_path().exists() else 'none'}")
        self.stdout.write(f"Address: {settings.LINK_URL}/")
        self.stdout.write(f"Tools: {_listed(sorted(known.tools))}")
        self.stdout.write(f"Python workflows: {_listed(sorted(known.workflows))}")
        self.stdout.write(f"Alert channels: {_listed(list(channels.within_reach()))}")
        if sso := config().sso:
            self.stdout.write(f"Single sign-on: {sso.issuer}, back to {signin.public_callback()}")
            self.stdout.write(f"Passwords: {'on' if sso.passwords else 'off'}")
        if options["runs"]:
            self._check_runs()

    def _check_runs(self) -> None:
        checked = 0
        broken = 0
        with dry_run.nothing_written():
            for run in deploys.runs_to_check():
                checked += 1
                if failure := deploys.breakage(run):
                    broken += 1
                    secrets = secrets_in([run.input, failure.step and failure.step.payload])
                    why = " ".join(safe_text(failure.message, 300, secrets).split())
                    self.stdout.write(f"{run.run_id} ({run.workflow}): {failure.reason}: {why}")
        if broken:
            raise CommandError(f"This code would stop {broken:,} of {checked:,} live runs.")
        self.stdout.write(f"Live runs: {checked:,}, and this code would stop none.")


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"
