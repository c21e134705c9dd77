"""What the provider says of a person."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from evidence.errors import Refusal
from evidence.tools.paths import value_at
from evidence.values import storable_text

LONGEST_SUBJECT = 255  # as OpenID Connect has it


class ProviderFailed(Refusal):
    """The provider did not say who a person is, so nothing is known of them."""

    status = 502


@dataclass(frozen=True)
class Identity:
    """Only the subject tells who this is. The name is a proposal for a new account's."""

    subject: str
    name: str
    groups: list[str]

    @classmethod
    def from_claims(cls, claims: Mapping[str, Any], groups_claim: str) -> Self:
        """Providers leave the claim out for a person in no group, so that is no error."""
        subject = claims.get("sub")
        if not is_a_subject(subject):
            raise ProviderFailed("The sign-in provider named no usable subject (sub).")
        groups = value_at(dict(claims), groups_claim) or []
        if not groups and groups_claim in (claims.get("_claim_names") or {}):
            raise ProviderFailed(
                "The sign-in provider left your groups out, as there are too many. "
                "Have it send only those that are assigned to Nixie."
            )
        if isinstance(groups, str):
            groups = [groups]
        if not isinstance(groups, list):
            raise ProviderFailed(f"The claim {groups_claim!r} is not a list of groups.")
        name = claims.get("preferred_username") or claims.get("email") or subject
        return cls(str(subject), str(name), [str(group) for group in groups])


def is_a_subject(subject: Any) -> bool:
    """Whether it can be stored exactly as it is."""
    if not subject or not isinstance(subject, str):
        return False
    return subject == storable_text(subject, LONGEST_SUBJECT)
