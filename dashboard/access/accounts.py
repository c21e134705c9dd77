"""Changes to accounts and tokens, each on record."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import DatabaseError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from dashboard.access import grants
from dashboard.models import Token, User
from deadletters import audit
from evidence.access import Actor, Role
from evidence.config import config
from evidence.errors import Forbidden, Invalid, NotFound
from evidence.teams import reaching
from evidence.transitions.statements import columns_of, read
from evidence.values import storable_text

COMMAND_LINE = Actor("(command line)", Role.ADMIN, "command")

# Prepared, as every request of an agent asks it.
_LIVE_TOKEN = f"""
    SELECT {columns_of(Token)} FROM dashboard_token WHERE digest = %(digest)s AND revoked_at IS NULL
"""
USE_NOTED_EVERY = timedelta(minutes=1)


@transaction.atomic
def add_user(
    *, actor: Actor, name: str, role: str, password: str | None, teams: Iterable[str] = ()
) -> User:
    """Store a new account and return it. Without a password, only a link signs it in."""
    user = User(username=name, role=role, teams=list(teams))
    save_user(actor=actor, user=user, password=password)
    return user


@transaction.atomic
def save_user(*, actor: Actor, user: User, password: str | None = None) -> None:
    """Store a new or changed account."""
    actor.require("manage accounts")
    action = "user.change" if user.pk else "user.add"
    user.teams = sorted(set(user.teams))
    check_user(actor, user)
    if password is not None:
        check_takes_a_password(user)
        with _naming("password"):
            validate_password(password, user)
        user.set_password(password)
    elif not user.pk:
        user.set_unusable_password()
    with _naming("account"):
        user.full_clean()
    user.save()
    audit.record(
        actor,
        action,
        target=f"user {user.username}",
        password_set=password is not None,
        role=user.role,
        active=user.is_active,
        teams=user.teams,
    )


def record_sign_in(user: User, via: str, **detail: Any) -> None:
    """As an entry of the account's own teams."""
    actor = user.actor(via)
    with reaching(actor.teams):
        audit.record(actor, "user.sign_in", target=f"user {user.username}", **detail)


def passwords_are_on() -> bool:
    """Whether a local account may sign in with its password."""
    sso = config().sso
    return sso is None or sso.passwords


def check_takes_a_password(user: User) -> None:
    """A password would let someone in whom the provider no longer knows."""
    if user.uses_sso:
        raise Invalid("password", f"{user} uses single sign-on, and cannot have one")


def check_user(actor: Actor, user: User) -> None:
    """Refuse a new team that nixie.toml lacks, and an account beyond the actor's own teams."""
    before = User.objects.filter(pk=user.pk).values_list("teams", flat=True).first()
    if before is not None:
        _require_within(actor, before)
    _check_known(set(user.teams) - set(before or []))
    _require_within(actor, user.teams)


@transaction.atomic
def set_teams(*, actor: Actor, user: User, teams: Iterable[str]) -> None:
    """Make these an account's teams. With none, it reaches all work. No change is no entry."""
    actor.require("manage accounts")
    if user.uses_sso:
        raise Invalid("teams", f"those of {user} come from their groups, by [sso.groups]")
    wanted = sorted(set(teams))
    if wanted == user.teams:
        return
    user.teams = wanted
    check_user(actor, user)
    user.save(update_fields=["teams"])
    audit.record(actor, "user.teams", target=f"user {user.username}", teams=wanted)


def managed_by(actor: Actor, rows: QuerySet) -> QuerySet:
    """Those of these accounts or tokens that the actor may manage."""
    if actor.teams is None:
        return rows
    return rows.exclude(teams=[]).filter(teams__contained_by=sorted(actor.teams))


def _check_known(teams: Iterable[str]) -> None:
    for team in sorted(teams):
        if team not in config().teams:
            raise Invalid("teams", f"nixie.toml has no team named {team!r}")


def _require_within(actor: Actor, teams: Iterable[str]) -> None:
    """A team's admin manages only what reaches no further than they do."""
    if actor.teams is None:
        return
    if not teams or not actor.teams.issuperset(teams):
        raise Forbidden("A team's admin may manage only accounts and tokens of their own teams.")


@transaction.atomic
def add_token(*, actor: Actor, token: Token) -> str:
    """Store a new token and return its secret, which cannot be read again."""
    actor.require("manage accounts")
    token.teams = sorted(set(token.teams))
    check_token(token, actor)
    secret = "nixie_" + secrets.token_urlsafe(32)
    token.digest = Token.digest_of(secret)
    with _naming("token"):
        token.full_clean(exclude=["revoked_at"])
    token.save()
    user = token.user.username if token.user else None
    audit.record(
        actor,
        "token.add",
        target=f"token {token.name}",
        role=token.role,
        user=user,
        teams=token.teams,
        expires_at=token.expires_at and token.expires_at.isoformat(),
    )
    return secret


def check_token(token: Token, actor: Actor = COMMAND_LINE) -> None:
    """Refuse a new token whose name is in use, or that reaches beyond its user or its maker."""
    if token.expired:
        raise Invalid("expires_at", "lies in the past")
    _check_known(token.teams)
    _require_within(actor, token.teams)
    if token.user:
        _require_within(actor, token.user.teams)
    if token.user and token.user.teams and not set(token.teams) <= set(token.user.teams):
        raise Invalid("teams", f"{token.user} is only in {', '.join(token.user.teams)}")
    if token.user and not token.user.is_operator and token.role != Role.VIEWER:
        raise Invalid("role", f"{token.user} is a viewer, so their token can only be a viewer")
    if Token.objects.filter(name=storable_text(token.name), revoked_at=None).exists():
        raise Invalid("name", "A token with this name is in use.")


@transaction.atomic
def revoke_token(*, actor: Actor, token: Token) -> None:
    """End a token's use. Doing so again changes and records nothing."""
    actor.require("manage accounts")
    _require_within(actor, token.teams)
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(actor, "token.revoke", target=f"token {token.name}")


def find_user(name: str) -> User:
    """The account of that name, active or not. Raises NotFound."""
    if user := User.objects.filter(username=storable_text(name)).first():
        return user
    raise NotFound(f"There is no account named {name!r}.")


def authenticate(secret: str) -> Actor | None:
    """Who acts with this secret. None if its token is unknown or over, or its user inactive."""
    token = next(iter(read(Token, _LIVE_TOKEN, digest=Token.digest_of(secret))), None)
    if token is None or token.expired:
        return None
    if token.user and not grants.has_access(token.user):
        return None
    _note_use(token)
    return token.actor()


def _note_use(token: Token) -> None:
    """Seldom, so that an agent's requests do not all write to one row."""
    now = timezone.now()
    if token.last_used_at and now - token.last_used_at < USE_NOTED_EVERY:
        return
    unchanged = Token.objects.filter(pk=token.pk, last_used_at=token.last_used_at)
    with suppress(DatabaseError):  # a database that can store nothing may still be read
        unchanged.update(last_used_at=now)


@contextmanager
def _naming(field: str) -> Iterator[None]:
    """Turn Django's validation errors into a refusal that names `field`."""
    try:
        yield
    except ValidationError as error:
        raise Invalid(field, " ".join(error.messages)) from None
