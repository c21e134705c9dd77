"""Links that sign an account in once: the way back in without a password or the provider."""

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from dashboard.access import accounts, grants
from dashboard.models import User
from deadletters import audit
from evidence.access import Actor
from evidence.errors import Conflict, NotFound
from evidence.prefix import without_prefix

MINUTES = settings.PASSWORD_RESET_TIMEOUT // 60


class _Tokens(PasswordResetTokenGenerator):
    """Django's signed tokens, which end with time and with the account's next sign-in."""

    key_salt = "nixie.signin_links"

    def _make_hash_value(self, user: User, timestamp: int) -> str:
        # Django's own drops the fraction of a second, in which a link could then be used twice.
        last_sign_in = user.last_login and user.last_login.timestamp()
        return f"{user.pk} {user.password} {last_sign_in} {timestamp}"


@transaction.atomic
def make(*, actor: Actor, user: User) -> str:
    """A new link's address."""
    actor.require("manage accounts")
    if why := grants.why_no_access(user):
        raise Conflict(f"{user.username} is {why}, so a link would not work.")
    path = reverse("sign_in_by_link", args=[user.pk, _Tokens().make_token(user)])
    audit.record(actor, "user.link", target=f"user {user.username}")
    return settings.LINK_URL + without_prefix(path)


def holder(pk: int, token: str) -> User:
    """The account that a link would sign in. Raises NotFound."""
    user = User.objects.filter(pk=pk).first()
    if user and grants.has_access(user) and _Tokens().check_token(user, token):
        return user
    raise NotFound(
        f"This link does not work. A link lasts {MINUTES} minutes, and ends at the account's "
        "next sign-in. Make another with: nixie user link NAME"
    )


@transaction.atomic
def use(pk: int, token: str) -> User:
    """Use a link up, and return its account."""
    User.objects.filter(pk=pk).select_for_update().first()  # of two uses at once, one waits here
    user = holder(pk, token)
    user.last_login = timezone.now()
    user.save(update_fields=["last_login"])
    accounts.record_sign_in(user, "a link")
    return user
