"""The `[sso]` table of nixie.toml."""

from collections.abc import Collection, Iterator
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator

from evidence.tools.base import Name, Seconds
from evidence.tools.remote import Variable, url_of

Text = Annotated[str, Field(min_length=1, max_length=255)]
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Group(BaseModel):
    """What the members of one of the provider's groups get."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    role: Literal["viewer", "operator", "admin"] = Field(description="The members' role.")
    teams: list[Name] = Field([], min_length=1, description="The teams whose work they reach.")
    all_teams: bool = Field(False, description="Whether they reach all work, in place of `teams`.")


class Sso(BaseModel):
    """Signing in through an OpenID Connect provider."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    issuer: Annotated[Text, url_of("https", "http")] = Field(
        description="The provider's issuer, exactly as it spells it."
    )
    client_id: Text = Field(description="Nixie's client id at the provider.")
    client_secret_env: Variable = Field(description="The variable that holds the client's secret.")
    groups: dict[Text, Group] = Field(
        min_length=1, description="The role and teams for each of the provider's groups."
    )
    groups_claim: Text = Field(
        "groups", description="The claim that lists a person's groups; dots lead into an object."
    )
    scopes: list[Annotated[str, Field(pattern=r"^\S+$")]] = Field(
        ["profile", "email"], description="The scopes to ask for, beside `openid`."
    )
    label: Text = Field("your company account", description='What follows "Sign in with".')
    passwords: bool = Field(True, description="Whether local accounts may sign in by password.")
    mixed_approvals: bool = Field(
        False, description="Whether a local account and one of the provider's count as two people."
    )
    trust_for: Seconds = Field(
        30 * 86400, description="Seconds after a sign-in for which that person's tokens work."
    )

    @field_validator("issuer")
    @classmethod
    def _is_an_issuer(cls, issuer: str) -> str:
        parts = urlsplit(issuer)
        if parts.scheme != "https" and parts.hostname not in LOOPBACK:
            raise ValueError("must start with https://, unless it is on this machine")
        if "/.well-known/" in parts.path or parts.query or parts.fragment:
            raise ValueError("must be the issuer alone, without /.well-known/, ? or #")
        return issuer

    def problems(self, known_teams: Collection[str]) -> Iterator[str]:
        """Where there are teams, a group reaches them all only by saying so."""
        for name, group in self.groups.items():
            if group.teams and group.all_teams:
                yield f"sso.groups.{name}: give either teams or all_teams, and not both"
            if known_teams and not group.teams and not group.all_teams:
                yield f"sso.groups.{name}: needs teams = [...], or all_teams = true"
            for team in group.teams:
                if team not in known_teams:
                    yield f"sso.groups.{name}.teams: there is no team named {team!r}"
