import sys
from argparse import ArgumentParser
from getpass import getpass
from typing import Any

from django.core.management import BaseCommand

from dashboard.access import accounts
from dashboard.access.accounts import COMMAND_LINE
from dashboard.models import USER_ROLES, User
from evidence.errors import Invalid, NotFound
from evidence.values import storable_text


class Command(BaseCommand):
    help = "Add and list accounts, and set passwords."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="add an account")
        add.add_argument("--role", required=True, choices=[role.value for role in USER_ROLES])
        for action in (add, actions.add_parser("password", help="set an account's password")):
            action.add_argument("name")
            action.add_argument(
                "--password-stdin", action="store_true", help="read it from standard input"
            )
        actions.add_parser("list", help="list the accounts")

    def handle(self, *, action: str, name: str = "", **options: Any) -> None:
        if action == "add":
            password = _password(options["password_stdin"])
            accounts.add_user(
                actor=COMMAND_LINE, name=name, role=options["role"], password=password
            )
            self.stdout.write(f"Added {name} as {options['role']}.")
        elif action == "password":
            user = find_user(name)
            password = _password(options["password_stdin"])
            accounts.save_user(actor=COMMAND_LINE, user=user, password=password)
            self.stdout.write(f"Set the password of {name}.")
        else:
            for user in User.objects.order_by("username"):
                state = "active" if user.is_active else "inactive"
                self.stdout.write(f"{user.username}\t{user.role}\t{state}")


def find_user(name: str) -> User:
    if user := User.objects.filter(username=storable_text(name)).first():
        return user
    raise NotFound(f"There is no account named {name!r}.")


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    if not sys.stdin.isatty():
        raise Invalid("password", "there is no terminal to ask at; use --password-stdin")
    try:
        password, again = getpass("Password: "), getpass("Once more: ")
    except EOFError:
        raise Invalid("password", "none was given") from None
    if password != again:
        raise Invalid("password", "the two differ")
    return password
