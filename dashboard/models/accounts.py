"""Accounts, API tokens, and each account's latest form."""

import hashlib
from typing import Any

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import CheckConstraint, Q, UniqueConstraint
from django.utils import timezone

from evidence.access import Actor, Role
from evidence.fields import ExactJSONField
from evidence.teams import Reach, former
from evidence.teams.owned import teams_field

USER_ROLES = [Role.VIEWER, Role.OPERATOR, Role.ADMIN]  # from the least trusted
TOKEN_ROLES = [Role.AGENT, Role.VIEWER, Role.OPERATOR]


class User(AbstractBaseUser):
    """A person's account. `dashboard.access.accounts` makes and changes them, on record."""

    username = models.CharField(
        max_length=150, unique=True, validators=[UnicodeUsernameValidator()]
    )
    role = models.CharField(max_length=20, choices=[(role, role.label) for role in USER_ROLES])
    is_active = models.BooleanField("active", default=True)
    teams = teams_field()  # without any, it reaches all work
    # For single sign-on: who this is at the provider, and what that last said of them.
    sso_issuer = models.CharField("issuer", max_length=255, default="", db_default="", blank=True)
    sso_subject = models.CharField("subject", max_length=255, default="", db_default="", blank=True)
    sso_groups = ArrayField(
        models.TextField(), verbose_name="mapped groups", default=list, db_default=[], blank=True
    )
    sso_seen_at = models.DateTimeField("groups as of", null=True, blank=True)

    objects = BaseUserManager()
    USERNAME_FIELD = "username"

    class Meta:
        verbose_name = "account"
        constraints = [
            CheckConstraint(condition=Q(role__in=USER_ROLES), name="user_role"),
            UniqueConstraint(
                fields=["sso_issuer", "sso_subject"],
                condition=~Q(sso_issuer=""),
                name="user_identity",
            ),
        ]

    def actor(self, via: str) -> Actor:
        """This person, acting by a route such as a page or the admin."""
        teams = frozenset(self.teams) or None
        return Actor(name=self.username, role=self.role, via=via, user_id=self.pk, teams=teams)

    @property
    def uses_sso(self) -> bool:
        """Whether the account belongs to someone at a provider. If not, it is a local one."""
        return bool(self.sso_issuer)

    @property
    def former_teams(self) -> list[str]:
        """Those of their teams that nixie.toml no longer has."""
        return former(self.teams)

    @property
    def first_workflow(self) -> str:
        """One that their teams have, for an example. Empty if there is none."""
        return min(Reach.of(self.teams).workflows, default="")

    @property
    def is_operator(self) -> bool:
        """Whether they may settle letters, as an admin may too."""
        return self.actor(via="").may("settle letters")

    @property
    def may_erase(self) -> bool:
        """Whether they may erase a person."""
        return self.actor(via="").may("erase people")

    # What Django's admin asks of a user.

    @property
    def is_staff(self) -> bool:
        """Whether they may enter the admin."""
        return self.actor(via="").may("manage accounts")

    def has_perm(self, *_: Any) -> bool:
        """An active admin has every permission, and nobody else has any."""
        return self.is_active and self.is_staff

    has_module_perms = has_perm


class Token(models.Model):
    """An API token. Only a hash is kept; the secret is random and long, so a fast one will do."""

    name = models.CharField(max_length=100, validators=[UnicodeUsernameValidator()])
    role = models.CharField(max_length=20, choices=[(role, role.label) for role in TOKEN_ROLES])
    user = models.ForeignKey(User, models.PROTECT, null=True, blank=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)
    teams = teams_field()  # without any, it reaches all work
    expires_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, editable=False)  # to the minute

    class Meta:
        constraints = [
            CheckConstraint(condition=Q(role__in=TOKEN_ROLES), name="token_role"),
            UniqueConstraint(
                fields=["name"],
                condition=Q(revoked_at__isnull=True),
                name="token_name",
                violation_error_message="A token with this name is in use.",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def expired(self) -> bool:
        """Whether its time is up."""
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @staticmethod
    def digest_of(secret: str) -> str:
        """What is stored in place of a secret."""
        return hashlib.sha256(secret.encode()).hexdigest()

    def actor(self) -> Actor:
        """A token acts as its user, with the rights that both it and that user have now."""
        if self.user is None:
            return Actor(
                name=f"{self.name} (token)", role=self.role, via="api", teams=self._reach()
            )
        return Actor(
            name=self.user.username,
            role=self.role,
            via=f"token {self.name}",
            user_id=self.user.pk,
            users_role=self.user.role,
            teams=self._reach(),
        )

    def _reach(self) -> frozenset[str] | None:
        own = frozenset(self.teams)
        users = frozenset(self.user.teams if self.user else [])
        if own and users:
            return own & users
        return own or users or None


class SentForm(models.Model):
    """The latest form of an account that went through, and its answer. See `web.repeats`."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    fingerprint = models.CharField(max_length=64)
    at = models.DateTimeField()
    location = models.TextField()
    messages = ExactJSONField(default=list)
