"""The conversation with the provider, and the settings for it."""

import re
import sys
from io import StringIO

import pytest
from django.core.management import call_command
from django.test import Client
from joserfc import jwt
from joserfc.jwk import KeySet, OctKey

from dashboard.models import User
from dashboard.runtime import home
from evidence.config import config
from evidence.errors import ConfigError
from evidence.masking import mask_text
from tests.servers import closed_port
from tests.sso.conftest import is_in
from tests.sso.provider import GROUPS
from tests.support import text

DISCOVERY = "/.well-known/openid-configuration"


def id_tokens_hold(monkeypatch, **claims):
    """In place of the person's own claims, which userinfo still gives."""
    encode = jwt.encode

    def altered(header, usual, *key):
        required = {name: usual[name] for name in ("iss", "sub", "aud", "exp", "iat", "nonce")}
        return encode(header, required | claims, *key)

    monkeypatch.setattr(jwt, "encode", altered)


@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["staff"]}}),
        ("https://example.com/groups", {"https://example.com/groups": ["staff"]}),
    ],
)
def test_the_claim_is_the_configured_one(sign_in, provider, configure, claim, claims):
    configure(provider.toml(f'groups_claim = "{claim}"'))
    sign_in("ana", groups=["admins"], **claims)
    assert User.objects.get().role == "viewer"


def test_groups_that_the_id_token_lacks_come_from_userinfo(sign_in, provider, monkeypatch):
    id_tokens_hold(monkeypatch)
    earlier = sign_in("s1", preferred_username="ana", groups=["staff"])
    assert is_in(earlier) and User.objects.get().username == "ana"
    for answer in [("", 500), {"sub": "someone else", "groups": ["admins"]}]:
        provider.answers["/userinfo"] = answer
        assert sign_in("s1", groups=["staff"]).answer.status_code == 502
        assert is_in(earlier) and User.objects.get().role == "viewer"


@pytest.mark.parametrize(
    "claims",
    [
        {"aud": ["another application"]},
        {"iss": "http://127.0.0.1:1"},
        {"exp": 1},
        {"nonce": "of another sign-in"},
        {"sub": "a\x00"},
        {"groups": {"admins": True}},
        {"groups": None, "_claim_names": {"groups": "elsewhere"}},
    ],
    ids=lambda claims: list(claims)[-1],
)
def test_an_unusable_id_token_signs_nobody_in(sign_in, monkeypatch, claims):
    id_tokens_hold(monkeypatch, **{"groups": ["admins"]} | claims)
    browser = sign_in("ana")
    assert browser.answer.status_code == 502
    assert not is_in(browser) and not User.objects.exists()


@pytest.mark.parametrize(
    ("path", "answer", "words"),
    [
        ("/oauth2/token", ({"error": "invalid_client"}, 401), "invalid_client"),
        ("/oauth2/token", ("<h1>Upkeep</h1>", 503), "503"),
        ("/oauth2/token", {"access_token": "a", "token_type": "Bearer"}, "no ID token"),
        ("/jwks", KeySet([OctKey.generate_key()]).as_dict(), "not accepted"),
        ("/jwks", "<h1>Welcome</h1>", "not OpenID Connect"),
    ],
    ids=["secret", "down", "no token", "other keys", "no keys"],
)
def test_a_failing_provider_is_named_and_the_next_try_works(sign_in, provider, path, answer, words):
    provider.answers[path] = answer
    browser = sign_in("ana", groups=["staff"], then="/runs/")
    assert words in text(browser.answer) and "/accounts/sso/?next=/runs/" in browser.answer.text
    assert not is_in(browser)
    provider.answers.clear()
    assert is_in(sign_in("ana", groups=["staff"]))


def test_a_provider_that_is_away_is_named_with_the_way_back_in(provider, configure):
    configure(provider.toml().replace(provider.url, f"http://{closed_port()}"))
    page = text(Client().get("/accounts/sso/"))
    assert "could not be reached" in page and "nixie user link" in page


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(provider):
    provider.knows("ana", groups=["staff"])
    browser = Client()
    tabs = [browser.get("/accounts/sso/", {"next": page}).url for page in ("/runs/", "/audit/")]
    assert "refused" in text(browser.get(provider.answer(tabs[0], action="deny") + state(tabs[0])))
    answers = [provider.answer(tab, sub="ana") for tab in tabs]
    another = Client()
    assert another.get(answers[0]).status_code == 409 and not is_in(another)
    assert "Call us" not in another.get("/accounts/sso/callback/?error=Call us").text
    assert [browser.get(answer).url for answer in answers] == ["/runs/", "/audit/"]
    assert browser.get(answers[0]).status_code == 409


def state(page):
    """The mock leaves it out of a refusal."""
    return re.search(r"&state=[^&]+", page)[0]


def test_next_leads_only_to_this_site(sign_in):
    assert sign_in("ana", groups=["staff"], then="/runs/?q=a").answer.url == "/runs/?q=a"
    for elsewhere in ("https://example.com/", "//example.com", "/\\example.com", "logout"):
        assert sign_in("ana", groups=["staff"], then=elsewhere).answer.url == "/"


@pytest.mark.parametrize("sign_out", ["/accounts/logout/", "/admin/logout/"])
def test_after_a_sign_out_the_provider_must_ask_again(sign_in, sign_out):
    browser = sign_in("ana", groups=["admins"])
    assert "prompt" not in browser.get("/accounts/sso/").url
    assert "does not sign you out of" in text(browser.post(sign_out, follow=True))
    assert not is_in(browser)
    assert "prompt=login" in browser.get("/accounts/sso/").url


def test_without_the_table_there_is_no_single_sign_on(db):
    assert Client().get("/accounts/sso/").status_code == 404
    assert "/sso/" not in Client().get("/accounts/login/").text


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (', teams = ["support"]', "", "sso.groups.support: needs teams"),
        ('teams = ["support"]', "teams = []", "sso.groups.support.teams"),
        ('teams = ["support"]', 'team = "support"', "sso.groups.support.team"),
        ('teams = ["support"]', 'teams = ["Support"]', "no team named 'Support'"),
        ('["support"] }', '["support"], all_teams = true }', "sso.groups.support: give either"),
        ('"viewer"', '"agent"', "sso.groups.staff.role"),
        (GROUPS, "", "sso.groups"),
        ("http://127.0.0.1", "http://login.example.com", "sso.issuer: must start with https"),
        ("client_secret_env", "client_secret", "sso.client_secret"),
    ],
    ids=range(9),
)
def test_a_wrong_setting_is_named(running_provider, configure, old, new, named):
    configure(running_provider.toml().replace(old, new))
    with pytest.raises(ConfigError, match=named):
        config()


def test_the_web_server_does_not_start_without_the_library_or_the_secret(provider, monkeypatch):
    assert provider.secret not in mask_text(f"sent {provider.secret}")
    monkeypatch.delenv("SSO_SECRET")
    monkeypatch.setitem(sys.modules, "authlib", None)
    with pytest.raises(ConfigError, match=r"'.\[sso\]'.*sso.client_secret_env.*SSO_SECRET"):
        call_command("web")


def test_check_asks_the_provider_and_gives_the_address_to_register(provider, monkeypatch):
    monkeypatch.setattr(home, "database_is_private", lambda: True)
    monkeypatch.setenv("NIXIE_HOME", "/nonexistent")  # so that the database is not its matter
    call_command("check", stdout=(out := StringIO()))
    assert "back to http://127.0.0.1:8000/accounts/sso/callback/" in out.getvalue()
    provider.answers[DISCOVERY] = {"issuer": f"{provider.url}/"}
    with pytest.raises(ConfigError, match=r"sso.issuer: .*does not match"):
        call_command("check")
