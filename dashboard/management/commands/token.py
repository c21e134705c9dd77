"""`nixie token`: manages API tokens."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from datetime import UTC, datetime, timedelta
from typing import Any

from django.core.management import BaseCommand
from django.utils import timezone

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
        add.add_argument("name", help="what the audit log calls it")
        add.add_argument(
            "--role",
            required=True,
            choices=[role.value for role in TOKEN_ROLES],
            help="what it may do",
        )
        add.add_argument("--user", help="the account that it acts as")
        add.add_argument(
            "--team", action="append", default=[], help="limit it to a team's work; repeatable"
        )
        add.add_argument(
            "--expires",
            type=_expiry,
            metavar="WHEN",
            help="when it stops working: in so many days (90d), or at a date or time (2030-01-31)",
        )
        actions.add_parser("list", help="list the tokens in use")
        revoke = actions.add_parser("revoke", help="revoke a token")
        revoke.add_argument("name", help="the token")

    def handle(self, *, action: str, **options: Any) -> None:
        """Carry out the chosen action."""
        if action == "add":
            token = Token(name=options["name"], role=options["role"], teams=options["team"])
            token.expires_at = options["expires"]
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
            columns = [token.name, token.role, token.user or "-", token.created_at.date()]
            columns += [",".join(token.teams) or "-", _end_of(token), _last_use_of(token)]
            self.stdout.write("\t".join(map(str, columns)))


def _expiry(text: str) -> datetime:
    """A time without a zone is in UTC."""
    if days := re.fullmatch(r"([0-9]{1,5})d", text):
        return timezone.now() + timedelta(days=int(days[1]))
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ArgumentTypeError("give days, as in 90d, or a date, as in 2030-01-31") from None


def _end_of(token: Token) -> str:
    if token.expires_at is None:
        return "never expires"
    verb = "expired" if token.expired else "expires"
    return f"{verb} {token.expires_at:%Y-%m-%d %H:%M} UTC"


def _last_use_of(token: Token) -> str:
    if token.last_used_at is None:
        return "no use on record"
    return f"last used {token.last_used_at:%Y-%m-%d %H:%M} UTC"
