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

# Every other command gets a database that is running and migrated.
NEEDS: dict[str, Any] = {
    **dict.fromkeys(["up", "demo", "standins", "check", "makemigrations", "collectstatic"]),
    **dict.fromkeys(["dbshell", "showmigrations", "sqlmigrate"], database.running),
    **dict.fromkeys(["migrate", "restore"], database.migrating),  # no worker starts meanwhile
}
SUMMARIES = {
    "demo": "Everything, with sample agents and stand-in providers, in a home of its own.",
    "migrate": "Create or update the database's tables.",
}


class Utility(ManagementUtility):
    def fetch_command(self, subcommand: str) -> BaseCommand:
        command = super().fetch_command(subcommand)
        if need := NEEDS.get(subcommand, database.ready):
            command.execute = need()(command.execute)  # type: ignore[method-assign]
        return command

    def main_help_text(self, commands_only: bool = False) -> str:
        if commands_only:
            return super().main_help_text(commands_only)
        ours = [name for name, app in get_commands().items() if app == "dashboard"]
        summaries = {name: self.fetch_command(name).help for name in ours} | SUMMARIES
        lines = [f"  {name:<10} {summary}" for name, summary in sorted(summaries.items())]
        more = "`nixie COMMAND --help` lists its options. Django's own commands work too."
        return "\n".join(["usage: nixie COMMAND [options]", "", *lines, "", more])


def _interrupt(*_: object) -> None:
    """Unwind once. A second signal would cut short the stopping of the database."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    if sys.argv[1:] in (["--version"], ["version"]):
        print(version("nixie-ops"))
        return
    try:
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, _interrupt)
        parts.follow_parent()
        if sys.argv[1:2] == ["demo"] or sys.argv[1:3] == ["help", "demo"]:
            from dashboard.demo import enter

            enter()
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
        Utility().execute()
    except KeyboardInterrupt:
        sys.exit(130)
    except (ConfigError, Refusal, OSError) as error:
        sys.exit(f"nixie: {' '.join(str(error).split())}")
    except (OperationalError, InterfaceError) as error:
        sys.exit(f"nixie: The database did not answer: {' '.join(str(error).split())}")
