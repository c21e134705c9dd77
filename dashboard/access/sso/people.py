"""The accounts of people who sign in through the provider, known by issuer and subject alone."""

import logging
import re
from itertools import count

from django.db import transaction
from django.utils import timezone

from dashboard.access import accounts, grants
from dashboard.access.sso.identity import Identity, is_a_subject
from dashboard.models import User
from deadletters import audit
from evidence import teams
from evidence.access import Actor, nixie
from evidence.config import config
from evidence.errors import Conflict, Forbidden, Invalid
from evidence.locks import Lock
from evidence.sso_settings import Sso

log = logging.getLogger(__name__)

VIA = "single sign-on"
LONGEST_NAME = 140  # which leaves room for a number


def admit(sso: Sso, identity: Identity) -> User:
    """The person's account, as their groups now make it. Forbidden if they may not come in."""
    with teams.everything():  # and not those of whoever was signed in before
        user = _bring_up_to_date(sso, identity)  # committed, even if they are then refused
    if user and not user.is_active:
        raise Forbidden("Your account in Nixie is switched off. An admin can switch it on.")
    if user is None or not user.sso_groups:
        log.warning(
            "Refused the subject %r: none of its %d groups in the claim %r is in [sso.groups]",
            identity.subject,
            len(identity.groups),
            sso.groups_claim,
        )
        raise Forbidden("You are in no group that may use Nixie. Ask to be added to one.")
    return user


@transaction.atomic
def connect(*, actor: Actor, user: User, subject: str) -> None:
    """Give an account to the person with this subject. Its password and its sign-ins end."""
    actor.require("manage accounts")
    sso = config().sso
    if sso is None:
        raise Conflict("nixie.toml has no [sso] table.")
    if not is_a_subject(subject):
        raise Invalid("subject", "must be the provider's `sub`: 1 to 255 characters of text")
    if holder := _locked_account(sso, subject):
        raise Conflict(f"That subject already has the account {holder.username}.")
    user.sso_issuer = sso.issuer
    user.sso_subject = subject
    user.sso_groups = []
    user.sso_seen_at = None
    user.set_unusable_password()
    user.save()
    target = f"user {user.username}"
    audit.record(actor, "user.connect", target=target, issuer=sso.issuer, subject=subject)


@transaction.atomic
def _bring_up_to_date(sso: Sso, identity: Identity) -> User | None:
    user = _locked_account(sso, identity.subject)
    grant = grants.for_groups(sso, identity.groups)
    if grant is None:
        if user:
            _shut_out(user)
        return user
    if user is None:
        name = _free_name(identity.name)
        user = User(username=name, sso_issuer=sso.issuer, sso_subject=identity.subject)
    user.sso_groups = sorted(sso.groups.keys() & identity.groups)
    user.sso_seen_at = timezone.now()
    if grant == grants.Grant(user.role, user.teams):
        user.save()
    else:
        user.role = grant.role
        user.teams = grant.teams
        accounts.save_user(actor=nixie(VIA), user=user)
    if user.is_active:
        accounts.record_sign_in(
            user,
            VIA,
            groups=user.sso_groups,
            role=user.role,
            teams=user.teams,
            subject=user.sso_subject,
        )
    return user


def _locked_account(sso: Sso, subject: str) -> User | None:
    """Sign-ins take turns, since two first ones may want the same account or the same name."""
    Lock.SIGN_IN.take()
    known = User.objects.filter(sso_issuer=sso.issuer, sso_subject=subject)
    return known.select_for_update().first()


def _shut_out(user: User) -> None:
    had_groups = bool(user.sso_groups)
    user.sso_groups = []
    user.sso_seen_at = timezone.now()
    user.set_unusable_password()  # it is a new one, and Django ends the sessions of the old
    user.save()
    if had_groups:
        audit.record(nixie(VIA), "user.no_group", target=f"user {user.username}")


def _free_name(proposed: str) -> str:
    """The audit log knows people by name, so one that is taken gets a number."""
    plain = re.sub(r"[^\w.@+-]+", "-", User.normalize_username(proposed))
    stem = plain[:LONGEST_NAME].strip("-") or "person"
    name = stem
    numbers = count(2)
    while User.objects.filter(username__iexact=name).exists():
        name = f"{stem}-{next(numbers)}"
    return name
