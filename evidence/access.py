"""Who is acting, and what each role may do."""

from dataclasses import dataclass
from typing import Literal

from django.db.models import TextChoices

from evidence.errors import Forbidden


class Role(TextChoices):
    """What a user or a token is. RIGHTS says what each may do."""

    AGENT = "agent"
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


Right = Literal[
    "submit runs",
    "read runs",
    "read letters",
    "settle letters",
    "answer approvals",
    "cancel runs",
    "manage accounts",
    "erase people",
]

_OPERATE: set[Right] = {
    "submit runs",
    "read runs",
    "read letters",
    "settle letters",
    "answer approvals",
    "cancel runs",
}

RIGHTS: dict[str, set[Right]] = {
    Role.AGENT: {"submit runs", "read runs"},
    Role.VIEWER: {"read runs", "read letters"},
    Role.OPERATOR: _OPERATE,
    Role.ADMIN: _OPERATE | {"manage accounts", "erase people"},
}


@dataclass(frozen=True)
class Actor:
    """Who asks for a change, as the audit log will name them."""

    name: str
    role: str
    via: str  # the route: "page", "admin", "token deploy", "batch 7"
    user_id: int | None = None  # None unless a person answers for the action
    users_role: str | None = None  # of a token's user, which limits the token's own
    teams: frozenset[str] | None = None  # whose work it reaches; None stands for all work

    def may(self, right: Right) -> bool:
        """Whether the actor's role has this right."""
        if self._team_is_too_little(right):
            return False
        return self._role_without(right) is None

    def require(self, right: Right) -> None:
        """Raise Forbidden unless the actor's role has this right."""
        if role := self._role_without(right):
            raise Forbidden(f"The {role} role may not {right}.")
        if self._team_is_too_little(right):
            raise Forbidden(f"Only an admin who is in no team may {right}.")

    def _team_is_too_little(self, right: Right) -> bool:
        """A person's data lies in every team's work."""
        return right == "erase people" and self.teams is not None

    def _role_without(self, right: Right) -> str | None:
        for role in (self.role, self.users_role):
            if role and right not in RIGHTS[role]:
                return role
        return None


def nixie(via: str) -> Actor:
    """Nixie itself, acting on evidence or for a command."""
    return Actor(name="(nixie)", role=Role.ADMIN, via=via)
