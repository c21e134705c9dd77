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

    help = "Add and list accounts, and set passwords."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The actions `add`, `password` and `list`."""
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="add an account")
        add.add_argument("--role", required=True, choices=[role.value for role in USER_ROLES])
        password = actions.add_parser("password", help="set an account's password")
        for action in (add, password):
            action.add_argument("name")
            action.add_argument(
                "--password-stdin", action="store_true", help="read it from standard input"
            )
        actions.add_parser("list", help="list the accounts")

    def handle(self, *, action: str, name: str = "", **options: Any) -> None:
        """Carry out the chosen action."""
        if action == "add":
            password = _password(options["password_stdin"])
            accounts.add_user(
                actor=COMMAND_LINE, name=name, role=options["role"], password=password
            )
            self.stdout.write(f"Added {name} as {options['role']}.")
        elif action == "password":
            user = accounts.find_user(name)
            password = _password(options["password_stdin"])
            accounts.save_user(actor=COMMAND_LINE, user=user, password=password)
            self.stdout.write(f"Set the password of {name}.")
        else:
            for user in User.objects.order_by("username"):
                state = "active" if user.is_active else "inactive"
                self.stdout.write(f"{user.username}\t{user.role}\t{state}")


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    return ask_password(otherwise="use --password-stdin")
