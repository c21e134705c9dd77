"""Accounts and API tokens."""

import hashlib
from typing import Any, ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.db import models
from django.db.models import CheckConstraint, Q, UniqueConstraint
from django.utils import timezone

from evidence.access import Actor, Role

USER_ROLES = [Role.VIEWER, Role.OPERATOR, Role.ADMIN]  # from the least trusted
TOKEN_ROLES = [Role.AGENT, Role.VIEWER, Role.OPERATOR]


class UserManager(BaseUserManager["User"]):
    def create_superuser(self, username: str, password: str) -> "User":
        from dashboard.access.accounts import COMMAND_LINE, add_user

        return add_user(actor=COMMAND_LINE, name=username, role=Role.ADMIN, password=password)


class User(AbstractBaseUser):
    username = models.CharField(
        max_length=150, unique=True, validators=[UnicodeUsernameValidator()]
    )
    role = models.CharField(max_length=20, choices=[(role, role.label) for role in USER_ROLES])
    is_active = models.BooleanField("active", default=True)

    objects: ClassVar[UserManager] = UserManager()
    USERNAME_FIELD = "username"

    class Meta:
        verbose_name = "account"
        constraints = [CheckConstraint(condition=Q(role__in=USER_ROLES), name="user_role")]

    def actor(self, via: str) -> Actor:
        return Actor(self.username, self.role, via, self.pk)

    @property
    def is_operator(self) -> bool:
        return self.actor("").may("settle letters")

    # What Django's admin asks of a user.

    @property
    def is_staff(self) -> bool:
        return self.actor("").may("manage accounts")

    def has_perm(self, *_: Any) -> bool:
        return self.is_active and self.is_staff

    has_module_perms = has_perm


class Token(models.Model):
    """Only a hash is kept. The secret is random and long, so a fast hash is enough."""

    name = models.CharField(max_length=100, validators=[UnicodeUsernameValidator()])
    role = models.CharField(max_length=20, choices=[(role, role.label) for role in TOKEN_ROLES])
    user = models.ForeignKey(User, models.PROTECT, null=True, blank=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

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

    @staticmethod
    def digest_of(secret: str) -> str:
        return hashlib.sha256(secret.encode()).hexdigest()

    def actor(self) -> Actor:
        """A token acts as its user, and never with more rights than that user has now."""
        if self.user is None:
            return Actor(f"{self.name} (token)", self.role, "api")
        role = self.role if self.user.is_operator else Role.VIEWER
        return Actor(self.user.username, role, f"token {self.name}", self.user.pk)
