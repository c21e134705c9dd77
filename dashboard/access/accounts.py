"""Changes to accounts and tokens, each on record."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from dashboard.models import Token, User
from deadletters import audit
from evidence.access import Actor, Role
from evidence.errors import Invalid

COMMAND_LINE = Actor("(command line)", Role.ADMIN, "command")


@transaction.atomic
def add_user(*, actor: Actor, name: str, role: str, password: str) -> User:
    user = User(username=name, role=role)
    save_user(actor=actor, user=user, password=password)
    return user


@transaction.atomic
def save_user(*, actor: Actor, user: User, password: str | None = None) -> None:
    """Store a new or changed account."""
    actor.require("manage accounts")
    action = "user.change" if user.pk else "user.add"
    if password is not None:
        with _naming("password"):
            validate_password(password, user)
        user.set_password(password)
    with _naming("account"):
        user.full_clean()
    user.save()
    facts: dict[str, Any] = {"role": user.role, "active": user.is_active}
    audit.record(actor, action, target=f"user {user}", password_set=password is not None, **facts)


@transaction.atomic
def add_token(*, actor: Actor, token: Token) -> str:
    """Store a new token and return its secret, which cannot be read again."""
    actor.require("manage accounts")
    if token.user and not token.user.is_operator and token.role != Role.VIEWER:
        raise Invalid("role", f"{token.user} is a viewer, so their token can only be a viewer")
    secret = "nixie_" + secrets.token_urlsafe(32)
    token.digest = Token.digest_of(secret)
    with _naming("token"):
        token.full_clean(exclude=["revoked_at"])
        token.validate_constraints()
    token.save()
    user = token.user.username if token.user else None
    audit.record(actor, "token.add", target=f"token {token.name}", role=token.role, user=user)
    return secret


@transaction.atomic
def revoke_token(*, actor: Actor, token: Token) -> None:
    actor.require("manage accounts")
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(actor, "token.revoke", target=f"token {token.name}")


def authenticate(secret: str) -> Actor | None:
    live = Token.objects.select_related("user").filter(revoked_at=None)
    token = live.filter(digest=Token.digest_of(secret)).first()
    return token.actor() if token and (token.user is None or token.user.is_active) else None


@contextmanager
def _naming(field: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise Invalid(field, " ".join(error.messages)) from None
