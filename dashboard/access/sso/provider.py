"""The conversation with the OpenID Connect provider. Authlib checks state, nonce and signature.

Nothing is kept between sign-ins, so a provider's new keys, or its return, need no restart.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from django.http import HttpRequest

from dashboard.access.sso.identity import Identity, ProviderFailed
from evidence.config import config, in_the_file
from evidence.errors import ConfigError, Conflict, Forbidden
from evidence.sso_settings import Sso
from evidence.tools.paths import value_at
from evidence.tools.remote import secret

TIMEOUT = 10  # seconds, for each request to the provider


def check() -> None:
    """Raise a ConfigError if `[sso]` is set and lacks its library or its secret."""
    if sso := config().sso:
        _check_needs(sso)


def _check_needs(sso: Sso) -> None:
    problems = []
    if not find_spec("authlib"):
        problems.append(
            "sso needs a library that is not installed: pip install '.[sso]' in a clone"
        )
    if not secret(sso.client_secret_env):
        problems.append(
            f"sso.client_secret_env names the variable {sso.client_secret_env}, which is not set"
        )
    if problems:
        raise ConfigError(*in_the_file(*problems))


def reach(sso: Sso) -> None:
    """As `check`, and also if the provider does not answer as the issuer."""
    client = _client(sso)
    try:
        with _asking():
            client.fetch_jwk_set()
    except ProviderFailed as failure:
        raise ConfigError(*in_the_file(f"sso.issuer: {failure}")) from None


def begin(request: HttpRequest, sso: Sso, *, callback: str, then: str, afresh: bool) -> str:
    """The provider's page for this sign-in. `afresh` has it ask again who the person is."""
    client = _client(sso)
    options = {"prompt": "login"} if afresh else {}
    with _asking():
        started = client.create_authorization_url(callback, **options)
    client.save_authorize_data(request, redirect_uri=callback, then=then, **started)
    return started["url"]


def destination(request: HttpRequest, sso: Sso) -> str:
    """The `then` of the sign-in that the provider is answering. Refuses any other answer."""
    begun = _client(sso).framework.get_state_data(request.session, request.GET.get("state"))
    if not begun:
        raise Conflict("That sign-in is over, or began in another browser. Please start again.")
    return begun["then"]


def finish(request: HttpRequest, sso: Sso) -> Identity:
    """Who came back from the provider. Claims that the ID token lacks are sought in userinfo."""
    if error := request.GET.get("error"):
        why = request.GET.get("error_description") or error
        raise Forbidden(f"The sign-in provider refused the sign-in: {why}")
    client = _client(sso)
    with _asking():
        for_nixie = {"aud": {"essential": True, "values": [sso.client_id]}}
        token = client.authorize_access_token(request, claims_options=for_nixie)
        if "id_token" not in token:
            raise ProviderFailed("The sign-in provider sent no ID token.")
        claims = dict(token["userinfo"])  # Authlib's name for the ID token's checked claims
        lacks_groups = value_at(claims, sso.groups_claim) is None
        if lacks_groups and "userinfo_endpoint" in client.server_metadata:
            claims = dict(client.userinfo(token=token)) | claims
    return Identity.from_claims(claims, sso.groups_claim)


def _client(sso: Sso) -> Any:
    _check_needs(sso)
    from authlib.integrations.django_client import OAuth

    return OAuth().register(
        "sso",
        issuer=sso.issuer,
        server_metadata_url=f"{sso.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_id=sso.client_id,
        client_secret=secret(sso.client_secret_env),
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", *sso.scopes])),
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT,
        },
    )


@contextmanager
def _asking() -> Iterator[None]:
    """Turn whatever goes wrong with the provider into a ProviderFailed."""
    import requests
    from authlib.common.errors import AuthlibBaseError
    from joserfc.errors import JoseError

    try:
        yield
    except (requests.ConnectionError, requests.Timeout) as error:
        how = "could not be reached"
        if isinstance(error, requests.exceptions.SSLError):
            how = "has no certificate that Nixie trusts"
        raise ProviderFailed(f"The sign-in provider {how}.") from error
    except (AuthlibBaseError, JoseError, requests.HTTPError) as error:
        raise ProviderFailed(f"The sign-in provider's answer was not accepted: {error}") from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        # Authlib takes the shape of each document on trust.
        raise ProviderFailed("The sign-in provider's answer is not OpenID Connect.") from error
