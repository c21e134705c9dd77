"""Who gets which account, with which role and teams, and for how long."""

from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from django.test import Client

from dashboard.access.sso import people
from dashboard.access.sso.identity import Identity
from dashboard.models import User
from deadletters.batches import controls
from deadletters.models import AuditEntry, Batch
from evidence.config import config
from evidence.errors import Conflict, Invalid
from tests.sso.conftest import CALLBACK, is_in
from tests.sso.provider import GROUPS, Provider
from tests.support import PASSWORD, text


def nixie(*arguments):
    out = StringIO()
    call_command(*arguments, stdout=out, stderr=StringIO())
    return out.getvalue().strip()


def works(token):
    return token.get("/dead-letters").status_code == 200


def test_each_sign_in_applies_the_groups_on_record(sign_in):
    for groups, role, teams in [
        (["support", "unmapped"], "operator", ["support"]),
        (["support", "billing"], "operator", ["billing", "support"]),
        (["staff", "support"], "operator", ["support"]),  # not an operator of all that staff see
        (["support", "admins"], "admin", []),
        ("billing", "operator", ["billing"]),
        (["staff"], "viewer", []),
    ]:
        assert is_in(sign_in("s1", preferred_username="ana", groups=groups))
        ana = User.objects.get()
        assert (ana.username, ana.role, ana.teams) == ("ana", role, teams)
        entry = AuditEntry.objects.filter(action="user.sign_in", actor="ana").latest("pk")
        assert (entry.detail["role"], entry.detail.get("teams", [])) == (role, teams)
        assert entry.teams == teams
    assert AuditEntry.objects.filter(action="user.change").count() == 5


@pytest.mark.parametrize("claims", [{}, {"groups": ["Admins", "admin", 7, None]}])
def test_no_mapped_group_gets_nothing(sign_in, claims):
    browser = sign_in("s1", **claims)
    assert browser.answer.status_code == 403 and "in no group" in text(browser.answer)
    assert not is_in(browser) and not User.objects.exists()


def test_a_removed_group_ends_open_sessions_and_stops_tokens(sign_in, api):
    for _ in range(2):
        earlier = sign_in("ana", groups=["support"])
        idle = sign_in("ana", groups=["support"])
        token = api("operator", "ana")
        assert is_in(earlier) and works(token)
        assert not is_in(sign_in("ana", groups=[]))
        assert not is_in(earlier) and not works(token)
        assert "in no mapped group" in nixie("user", "list")
        assert is_in(sign_in("ana", groups=["support"]))
        assert works(token) and not is_in(idle)
    assert AuditEntry.objects.filter(action="user.no_group").count() == 2


@pytest.mark.parametrize(
    ("old", "new", "keeps_access"),
    [
        ("support = {", "renamed = {", False),
        ('"operator", teams = ["support"]', '"viewer", teams = ["support"]', False),
        ('teams = ["support"]', 'teams = ["billing"]', False),
        ('teams = ["support"]', 'teams = ["support", "billing"]', True),
    ],
)
def test_a_map_that_gives_less_holds_at_once(
    sign_in, api, provider, configure, old, new, keeps_access
):
    browser = sign_in("ana", groups=["support"])
    token = api("operator", "ana")
    configure(provider.toml(groups=GROUPS.replace(old, new)))
    assert is_in(browser) == works(token) == keeps_access


def test_the_token_of_someone_who_never_signs_in_again_lapses(sign_in, api, clock):
    sign_in("ana", groups=["support"])
    token = api("operator", "ana")
    clock(days=29)
    assert works(token)
    clock(days=2)
    assert not works(token)
    sign_in("ana", groups=["support"])
    assert works(token)


def test_no_name_or_mail_address_joins_accounts(sign_in, account, configure, monkeypatch):
    local = account("ana@example.com", "admin")
    claims = {"email": "Ana@example.com", "email_verified": True, "groups": ["support"]}
    first = sign_in("s1", **claims)
    sign_in("s2", **claims)
    sign_in("s1", **claims | {"email": "married@example.com"})
    with Provider(CALLBACK) as another:
        monkeypatch.setenv("SSO_SECRET", another.secret)
        configure(another.toml())
        assert is_in(sign_in("s1", at=another, **claims))
        assert not is_in(first)
    assert list(User.objects.order_by("pk").values_list("username", "sso_subject", "role")) == [
        (local.username, "", "admin"),
        ("Ana@example.com-2", "s1", "operator"),
        ("Ana@example.com-3", "s2", "operator"),
        ("Ana@example.com-4", "s1", "operator"),
    ]


def test_any_name_becomes_a_plain_one(sign_in):
    for number, name in enumerate(["(nixie)", "<b>Zoë\x00 K</b>", "x" * 999, "  "]):
        assert is_in(sign_in(f"s{number}", preferred_username=name, groups=["staff"]))
    names = User.objects.order_by("pk").values_list("username", flat=True)
    assert list(names) == ["nixie", "b-Zoë-K-b", "x" * 140, "person"]


def test_first_sign_ins_at_once_make_one_account_each(provider):
    def admit(subject):
        try:
            return people.admit(config().sso, Identity(subject, "ana", ["staff"])).pk
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(admit, ["s1", "s1", "s2", "s2"]))) == 2


def test_an_admin_may_switch_an_account_off_and_change_nothing_else(sign_in, signed_in):
    browser = sign_in("ana", groups=["support"])
    page = f"/admin/dashboard/user/{User.objects.get().pk}/change/"
    root = signed_in("root", "admin")
    assert "new_password" not in root.get(page).text
    assert root.post(page, {"role": "admin"}).status_code == 302  # "active" is not ticked
    ana = User.objects.get(username="ana")
    assert (ana.role, ana.teams, ana.is_active) == ("operator", ["support"], False)
    assert not is_in(browser)
    again = sign_in("ana", groups=["support"])
    assert "switched off" in text(again.answer) and not is_in(again)
    with pytest.raises(Invalid, match="come from their groups"):
        nixie("user", "teams", "ana", "--none")
    with pytest.raises(Invalid, match="cannot have one"):
        nixie("user", "password", "ana")


def test_a_connected_account_is_still_one_person_to_the_rule_of_two(sign_in, account):
    ana = account("ana")
    request = Batch(owner=ana.username, owner_user_id=ana.pk)
    nixie("user", "connect", "ana", "--subject", "s1")
    by_password = Client().post("/accounts/login/", {"username": "ana", "password": PASSWORD})
    assert "do not match" in by_password.text
    sign_in("s1", preferred_username="renamed", groups=["support"])
    sign_in("s2", preferred_username="ana", groups=["support"])
    same, namesake = User.objects.order_by("pk")
    assert controls.cannot_approve(request, same.actor("page"))
    assert not controls.cannot_approve(request, namesake.actor("page"))
    with pytest.raises(Conflict, match="already has the account ana-2"):
        nixie("user", "connect", "ana", "--subject", "s2")


def test_a_local_account_and_one_of_single_sign_on_may_be_one_person(
    sign_in, account, provider, configure
):
    local, colleague = account("ana"), account("ben")
    sign_in("s1", preferred_username="ana", groups=["support"])
    signed_on = User.objects.get(username="ana-2")

    def why_not(asker, approver):
        request = Batch(owner=asker.username, owner_user_id=asker.pk)
        return controls.cannot_approve(request, approver.actor("page"))

    assert "may be one person" in why_not(local, signed_on)
    assert "may be one person" in why_not(signed_on, local)
    assert not why_not(local, colleague)
    configure(provider.toml("mixed_approvals = true"))
    assert not why_not(local, signed_on)


def test_with_passwords_off_only_a_link_signs_a_local_account_in(
    provider, configure, signed_in, api, clock
):
    earlier = signed_in("ana", "admin")
    token = api("operator", "ana")
    configure(provider.toml("passwords = false"))
    assert not is_in(earlier) and works(token)
    browser = Client()
    for page in ("/accounts/login/", "/admin/login/"):
        assert 'type="password"' not in browser.get(page, follow=True).text
        browser.post(page, {"username": "ana", "password": PASSWORD}, follow=True)
        assert not is_in(browser)

    assert "nixie user link rescue" in nixie("user", "add", "rescue", "--role", "admin")
    for _ in range(2):
        link = nixie("user", "link", "rescue")
        browser = Client()
        assert "Sign in as rescue" in browser.get(link).text and not is_in(browser)
        assert browser.post(link[:-2] + "x/").status_code == 404
        browser.post(link)
        assert is_in(browser)
        assert Client().post(link).status_code == 404
    late = nixie("user", "link", "rescue")
    clock(minutes=16)
    assert "does not work" in Client().post(late).text
    assert AuditEntry.objects.filter(action="user.link").count() == 3
    assert AuditEntry.objects.filter(action="user.sign_in", via="a link").count() == 2


def test_a_link_lets_nobody_in_whom_the_provider_has_dropped(sign_in):
    sign_in("ana", groups=["support"])
    link = nixie("user", "link", "ana")
    assert Client().get(link).status_code == 200
    sign_in("ana", groups=[])
    assert Client().post(link).status_code == 404
    with pytest.raises(Conflict, match="in no mapped group"):
        nixie("user", "link", "ana")
