"""What the groups of single sign-on give an account, and whether it still has that."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from dashboard.models import USER_ROLES, User
from evidence.config import config
from evidence.sso_settings import Group, Sso


@dataclass(frozen=True)
class Grant:
    """A role, and the teams in which it holds. Without any, it holds for all work."""

    role: str
    teams: list[str]


def for_groups(sso: Sso, names: Iterable[str]) -> Grant | None:
    """The highest role, in the teams of the groups that give it. None if no group is mapped.

    A lesser group's teams are left out: its viewers must not become operators there.
    """
    groups = _mapped(sso, names)
    if not groups:
        return None
    role = max((group.role for group in groups), key=_rank)
    return Grant(role, _teams_of([group for group in groups if group.role == role]))


def has_access(user: User) -> bool:
    """Whether the account's sign-ins and tokens work now."""
    return not why_no_access(user)


def why_no_access(user: User) -> str:
    """In a few words. Empty if the account has access."""
    if not user.is_active:
        return "inactive"
    if not user.uses_sso:
        return ""
    sso = config().sso
    if sso is None or sso.issuer != user.sso_issuer:
        return "of another issuer"
    if user.sso_seen_at is None:
        return "yet to sign in"
    if not _mapped(sso, user.sso_groups):
        return "in no mapped group"
    is_stale = timezone.now() - user.sso_seen_at > timedelta(seconds=sso.trust_for)
    if is_stale or not _still_granted(sso, user):
        return "due to sign in again"
    return ""


def _still_granted(sso: Sso, user: User) -> bool:
    """nixie.toml may have come to give the account's groups less than they gave at its sign-in."""
    groups = _mapped(sso, user.sso_groups)
    sufficient = [group for group in groups if _rank(group.role) >= _rank(user.role)]
    if not sufficient:
        return False
    teams = _teams_of(sufficient)
    if not teams:
        return True
    return bool(user.teams) and set(user.teams) <= set(teams)


def _mapped(sso: Sso, names: Iterable[str]) -> list[Group]:
    return [sso.groups[name] for name in names if name in sso.groups]


def _teams_of(groups: list[Group]) -> list[str]:
    if any(not group.teams for group in groups):
        return []
    return sorted({team for group in groups for team in group.teams})


def _rank(role: str) -> int:
    return [known.value for known in USER_ROLES].index(role)
