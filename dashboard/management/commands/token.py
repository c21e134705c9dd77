from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access import accounts
from dashboard.access.accounts import COMMAND_LINE
from dashboard.management.commands.user import find_user
from dashboard.models import TOKEN_ROLES, Token
from evidence.errors import NotFound
from evidence.values import storable_text


class Command(BaseCommand):
    help = "Add, list and revoke API tokens."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="add a token and print it, this once")
        add.add_argument("name")
        add.add_argument("--role", required=True, choices=[role.value for role in TOKEN_ROLES])
        add.add_argument("--user", help="the account that it acts as")
        actions.add_parser("list", help="list the tokens in use")
        actions.add_parser("revoke", help="revoke a token").add_argument("name")

    def handle(self, *, action: str, name: str = "", **options: Any) -> None:
        live = Token.objects.filter(revoked_at=None).select_related("user").order_by("name")
        if action == "add":
            user = None if options["user"] is None else find_user(options["user"])
            new = Token(name=name, role=options["role"], user=user)
            self.stdout.write(accounts.add_token(actor=COMMAND_LINE, token=new))
        elif action == "revoke":
            if not (token := live.filter(name=storable_text(name)).first()):
                raise NotFound(f"No token named {name!r} is in use.")
            accounts.revoke_token(actor=COMMAND_LINE, token=token)
            self.stdout.write(f"Revoked {name}.")
        else:
            for token in live:
                made = token.created_at.date()
                self.stdout.write(f"{token.name}\t{token.role}\t{token.user or '-'}\t{made}")
