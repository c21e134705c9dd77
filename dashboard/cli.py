"""The `nixie` command: Django's manage.py, with the database at hand and errors in one line."""

import os
import signal
import sys
from importlib.metadata import version
from typing import Any

from django.core.management import BaseCommand, ManagementUtility, get_commands
from django.db import InterfaceError, OperationalError

from dashboard.runtime import database, parts
from dashboard.runtime.supervisor import STOP_SIGNALS
from evidence.errors import ConfigError, Refusal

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


def _interrupt(*_: object) -> None:
    """Unwind once. A second signal would cut short the stopping of the database."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _interrupt_on_stop_signals() -> None:
    for number in STOP_SIGNALS:
        under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not under_nohup:
            signal.signal(number, _interrupt)


def _one_line(problem: object) -> str:
    return " ".join(str(problem).split())


def main() -> None:
    """Run the command that the arguments name."""
    arguments = sys.argv[1:]
    if arguments in (["--version"], ["version"]):
        print(version("nixie-ops"))
        return
    try:
        _interrupt_on_stop_signals()
        parts.follow_parent()
        if arguments[:1] == ["demo"] or arguments[:2] == ["help", "demo"]:
            from dashboard.demo import enter

            enter()
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
        Utility().execute()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except ConfigError as error:
        sys.exit("\n".join(f"nixie: {_one_line(problem)}" for problem in error.args))
    except (Refusal, OSError) as error:
        sys.exit(f"nixie: {_one_line(error)}")
    except (OperationalError, InterfaceError) as error:
        sys.exit(f"nixie: The database did not answer: {_one_line(error)}")
