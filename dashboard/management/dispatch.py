"""Hands the arguments to one of Django's commands, with the database that it needs."""

import os
from typing import Any

from django.core.management import BaseCommand, ManagementUtility, get_commands
from django.db import InterfaceError, OperationalError

from dashboard.runtime import database
from evidence.errors import ConfigError

# What a command needs of the database. Any other gets one that is running and migrated.
NEEDS: dict[str, Any] = {
    "up": None,
    "demo": None,
    "standins": None,
    "helpdesk": None,
    "check": None,
    "makemigrations": None,
    "collectstatic": None,
    "dbshell": database.running,
    "showmigrations": database.running,
    "sqlmigrate": database.running,
    "migrate": database.migrating,
    "restore": database.migrating,
}
UNLISTED = {"createsuperuser"}  # the help points to `nixie user` instead
# For the help, beside the commands of the dashboard app.
SUMMARIES = {
    "demo": "Everything, with sample agents and stand-in providers, in a home of its own.",
    "migrate": "Create or update the database's tables.",
}


class Utility(ManagementUtility):
    """Django's dispatcher of commands, with Nixie's database and help."""

    def fetch_command(self, subcommand: str) -> BaseCommand:
        """The command, wrapped in what it needs of the database."""
        command = super().fetch_command(subcommand)
        if need := NEEDS.get(subcommand, database.ready):
            command.execute = need()(command.execute)  # type: ignore[method-assign]
        return command

    def main_help_text(self, commands_only: bool = False) -> str:
        """Nixie's own commands, with a line for each."""
        if commands_only:
            return super().main_help_text(commands_only)
        summaries = dict(SUMMARIES)
        for name, app in get_commands().items():
            if app == "dashboard" and name not in UNLISTED:
                summaries[name] = self.fetch_command(name).help
        lines = [f"  {name:<10} {summary}" for name, summary in sorted(summaries.items())]
        more = "`nixie COMMAND --help` lists its options. Django's own commands work too."
        return "\n".join(["usage: nixie COMMAND [options]", "", *lines, "", more])


def run() -> None:
    """Run the command that this process's arguments name."""
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
    try:
        Utility().execute()
    except (OperationalError, InterfaceError) as error:
        raise ConfigError(f"The database did not answer: {error}") from None
