"""`nixie token`: manages API tokens."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access import accounts
from dashboard.access.accounts import COMMAND_LINE
from dashboard.models import TOKEN_ROLES, Token
from evidence.errors import NotFound
from evidence.values import storable_text


class Command(BaseCommand):
    """Every change is on record."""

    help = "Add, list and revoke API tokens."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The actions `add`, `list` and `revoke`."""
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="add a token and print it, this once")
        add.add_argument("name")
        add.add_argument("--role", required=True, choices=[role.value for role in TOKEN_ROLES])
        add.add_argument("--user", help="the account that it acts as")
        add.add_argument(
            "--team", action="append", default=[], help="limit it to a team's work; repeatable"
        )
        actions.add_parser("list", help="list the tokens in use")
        actions.add_parser("revoke", help="revoke a token").add_argument("name")

    def handle(self, *, action: str, **options: Any) -> None:
        """Carry out the chosen action."""
        if action == "add":
            token = Token(name=options["name"], role=options["role"], teams=options["team"])
            self._add(token, username=options["user"])
        elif action == "revoke":
            self._revoke(options["name"])
        else:
            self._list()

    def _add(self, token: Token, *, username: str | None) -> None:
        if username is not None:
            token.user = accounts.find_user(username)
        self.stdout.write(accounts.add_token(actor=COMMAND_LINE, token=token))

    def _revoke(self, name: str) -> None:
        token = Token.objects.filter(revoked_at=None, name=storable_text(name)).first()
        if token is None:
            raise NotFound(f"No token named {name!r} is in use.")
        accounts.revoke_token(actor=COMMAND_LINE, token=token)
        self.stdout.write(f"Revoked {name}.")

    def _list(self) -> None:
        for token in Token.objects.filter(revoked_at=None).select_related("user").order_by("name"):
            made = token.created_at.date()
            self.stdout.write(f"{token.name}\t{token.role}\t{token.user or '-'}\t{made}")
