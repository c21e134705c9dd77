"""`nixie user`: manages accounts."""

import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access import accounts, grants, signin_links
from dashboard.access.accounts import COMMAND_LINE
from dashboard.access.sso import people
from dashboard.management.passwords import ask_password
from dashboard.models import USER_ROLES, User
from dashboard.runtime import web


class Command(BaseCommand):
    """Every change is on record."""

    help = "Add and list accounts, set their passwords and teams, and make sign-in links."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The actions `add`, `password`, `teams`, `link`, `connect` and `list`."""
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="add an account")
        add.add_argument(
            "--role",
            required=True,
            choices=[role.value for role in USER_ROLES],
            help="what it may do",
        )
        password = actions.add_parser("password", help="set an account's password")
        for action in (add, password):
            action.add_argument("name", help="the account")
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
        link = actions.add_parser("link", help="print a link that signs an account in once")
        link.add_argument("name", help="the account")
        connect = actions.add_parser("connect", help="move an account to single sign-on")
        connect.add_argument("name", help="the account")
        connect.add_argument("--subject", required=True, help="the person's `sub` at the provider")
        actions.add_parser("list", help="list the accounts")

    def handle(self, *, action: str, name: str = "", **options: Any) -> None:
        """Carry out the chosen action."""
        if action == "add":
            password = None
            if options["password_stdin"] or accounts.passwords_are_on():
                password = _password(options["password_stdin"])
            accounts.add_user(
                actor=COMMAND_LINE,
                name=name,
                role=options["role"],
                password=password,
                teams=options["team"],
            )
            self.stdout.write(f"Added {name} as {options['role']}.")
            if not accounts.passwords_are_on():
                self.stdout.write(f"Passwords are off. To sign in: nixie user link {name}")
        elif action == "password":
            user = accounts.find_user(name)
            accounts.check_takes_a_password(user)
            password = _password(options["password_stdin"])
            accounts.save_user(actor=COMMAND_LINE, user=user, password=password)
            self.stdout.write(f"Set the password of {name}.")
        elif action == "teams":
            user = accounts.find_user(name)
            accounts.set_teams(actor=COMMAND_LINE, user=user, teams=options["team"])
            self.stdout.write(f"{name} reaches the work of {', '.join(user.teams) or 'all teams'}.")
        elif action == "link":
            web.ensure_secret_key()
            self.stdout.write(signin_links.make(actor=COMMAND_LINE, user=accounts.find_user(name)))
            note = f"It signs {name} in once, within {signin_links.MINUTES} minutes."
            self.stderr.write(note, style_func=str)
        elif action == "connect":
            user = accounts.find_user(name)
            people.connect(actor=COMMAND_LINE, user=user, subject=options["subject"])
            self.stdout.write(f"{name} now signs in through {user.sso_issuer}, and by no password.")
        else:
            for user in User.objects.order_by("username"):
                state = grants.why_no_access(user) or "active"
                columns = [user.username, user.role, state]
                if user.teams:
                    columns.append(",".join(user.teams))
                if user.uses_sso:
                    columns.append(f"(single sign-on as {user.sso_subject})")
                self.stdout.write("\t".join(columns))


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    return ask_password(otherwise="use --password-stdin")
