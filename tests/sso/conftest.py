import pytest
from django.test import Client

from tests.sso.provider import Provider

CALLBACK = "http://testserver/accounts/sso/callback/"


@pytest.fixture(scope="package")
def running_provider():
    with Provider(CALLBACK) as provider:
        yield provider


@pytest.fixture
def provider(running_provider, db, configure, monkeypatch):
    """The provider that nixie.toml names."""
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # for the mock, which has no TLS
    monkeypatch.setenv("SSO_SECRET", running_provider.secret)
    running_provider.answers.clear()
    configure(running_provider.toml())
    return running_provider


@pytest.fixture
def sign_in(provider):
    """`sign_in(subject, **claims)` is a new browser. Its `answer` is Nixie's last."""

    def go(subject, *, at=provider, then="", **claims):
        at.knows(subject, **claims)
        browser = Client()
        page = browser.get("/accounts/sso/", {"next": then}).url
        browser.answer = browser.get(at.answer(page, sub=subject))
        return browser

    return go


def is_in(browser):
    return browser.get("/rules/").status_code == 200
