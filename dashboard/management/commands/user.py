"""`nixie user`: manages accounts."""

import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access import accounts
from dashboard.access.accounts import COMMAND_LINE
from dashboard.management.passwords import ask_password
from dashboard.models import USER_ROLES, User


class Command(BaseCommand):
    """Every change is on record."""

    help = "Add and list accounts, and set their passwords and teams."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The actions `add`, `password`, `teams` and `list`."""
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="add an account")
        add.add_argument("--role", required=True, choices=[role.value for role in USER_ROLES])
        password = actions.add_parser("password", help="set an account's password")
        for action in (add, password):
            action.add_argument("name")
            action.add_argument(
                "--password-stdin", action="store_true", help="read it from standard input"
            )
        teams = actions.add_parser("teams", help="set an account's teams")
        teams.add_argument("name", help="the account")
        reach = teams.add_mutually_exclusive_group(required=True)
        reach.add_argument("--none", action="store_true", help="no team: it reaches all work")
        for options in (add, reach):
            options.add_argument(
                "--team", action="append", default=[], help="limit it to a team's work; repeatable"
            )
        actions.add_parser("list", help="list the accounts")

    def handle(self, *, action: str, name: str = "", **options: Any) -> None:
        """Carry out the chosen action."""
        if action == "add":
            password = _password(options["password_stdin"])
            accounts.add_user(
                actor=COMMAND_LINE,
                name=name,
                role=options["role"],
                password=password,
                teams=options["team"],
            )
            self.stdout.write(f"Added {name} as {options['role']}.")
        elif action == "password":
            user = accounts.find_user(name)
            password = _password(options["password_stdin"])
            accounts.save_user(actor=COMMAND_LINE, user=user, password=password)
            self.stdout.write(f"Set the password of {name}.")
        elif action == "teams":
            user = accounts.find_user(name)
            accounts.set_teams(actor=COMMAND_LINE, user=user, teams=options["team"])
            self.stdout.write(f"{name} reaches the work of {', '.join(user.teams) or 'all teams'}.")
        else:
            for user in User.objects.order_by("username"):
                state = "active" if user.is_active else "inactive"
                columns = [user.username, user.role, state]
                if user.teams:
                    columns.append(",".join(user.teams))
                self.stdout.write("\t".join(columns))


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    return ask_password(otherwise="use --password-stdin")
