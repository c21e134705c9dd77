import re

import pytest
from django.db import connection
from django.test import Client

from dashboard.models import Token, User
from deadletters.models import AuditEntry, Batch, Letter
from evidence import Rejected
from evidence.models import Step
from tests.support import PASSWORD, Api


@pytest.fixture
def letter(world):
    return world.fail("r", "charge", "mail", how=Rejected("no"))


def pages(letter):
    lists = "dead-letters causes batches runs runs/r search providers audit measures alerts rules"
    lists += " measures/backlog measures/backlog/rows rules/new reports reports/last-day sources"
    return [
        "/",
        *(f"/{name}/" for name in lists.split()),
        letter.get_absolute_url(),
        letter.cause.get_absolute_url(),
        f"/runs/r/steps/{letter.step_id}/",
        "/dead-letters/export.csv",
        "/audit/export.jsonl",
    ]


def actions(letter):
    names = "replay compensate discard restore resolve plan ask work"
    return [
        *(f"{letter.get_absolute_url()}{name}/" for name in names.split()),
        f"{letter.cause.get_absolute_url()}work/",
        "/batches/preview/",
        "/alerts/test/",
        "/rules/1/control/",
        "/reports/schedules/1/send/",
        "/reports/schedules/1/remove/",
        "/batches/1/control/",
        "/providers/mail/pause/",
        "/providers/mail/resume/",
        "/runs/r/evidence/1/review/",
    ]


def test_every_page_needs_a_sign_in_and_a_viewer_may_only_look(letter, signed_in):
    viewer, nobody = signed_in("vi", "viewer"), Client()
    for page in pages(letter):
        assert nobody.get(page).url.startswith("/accounts/login/"), page
        assert nobody.get(page, headers={"HX-Request": "true"}).status_code == 401, page
        assert viewer.get(page).status_code == 200, page
        assert viewer.get(page, headers={"HX-Request": "true"}).status_code == 200, page
    for action in actions(letter):
        assert nobody.post(action, {"reason": "x"}).status_code == 302, action
        assert viewer.post(action, {"reason": "x"}).status_code == 403, action
        assert signed_in().get(action).status_code == 405, action
    for form in ("/rules/new/", "/reports/schedules/new/"):
        assert viewer.post(form, {"name": "x"}).status_code == 403, form
    assert not AuditEntry.objects.exclude(action="user.add").exists()
    assert "A viewer may look but not act" in viewer.get(letter.get_absolute_url()).text


def test_a_form_needs_its_csrf_token_and_pages_allow_only_our_own_scripts(letter, signed_in):
    client = signed_in()
    client.handler.enforce_csrf_checks = True
    assert client.post(f"{letter.get_absolute_url()}discard/", {"reason": "x"}).status_code == 403
    policy = client.get("/")["Content-Security-Policy"]
    assert "default-src 'self'" in policy and "script-src" not in policy


def test_signing_in_is_throttled(account):
    account()

    def sign_in(password, name="ana"):
        return (
            Client().post("/accounts/login/", {"username": name, "password": password}).status_code
        )

    assert sign_in(PASSWORD) == 302
    assert [sign_in("wrong") for _ in range(5)] == [200] * 4 + [429]
    assert sign_in(PASSWORD) == 429
    assert sign_in(PASSWORD, account("ben").username) == 302
    assert sign_in("a\x00", "b\x00" * 500) == 200


def test_the_sign_in_page_says_how_to_make_the_first_account(db):
    assert "nixie user add" in Client().get("/accounts/login/").text


def test_health_needs_no_sign_in(db):
    assert [Client().get(path).status_code for path in ("/healthz", "/healthz/engine")] == [
        200,
        503,
    ]


def test_an_engine_that_is_not_up_yet_logs_no_error(db, caplog):
    assert Client().get("/healthz/engine").status_code == 503
    assert not caplog.records


def test_health_is_down_while_the_database_can_write_no_file(db):
    with connection.cursor() as cursor:
        cursor.execute("SET temp_file_limit = 0")
        try:
            assert Client().get("/healthz").status_code == 503
        finally:
            cursor.execute("RESET temp_file_limit")
    assert Client().get("/healthz").status_code == 200


class TestAdmin:
    def test_it_is_for_admins(self, letter, signed_in):
        for client in (signed_in(), signed_in("vi", "viewer")):
            assert client.get("/admin/deadletters/letter/", follow=True).status_code == 403
        assert "Sign in" in Client().get("/admin/", follow=True).text

    def test_records_can_be_read_and_not_changed(self, letter, signed_in):
        admin = signed_in("root", "admin")
        for row in (letter, letter.run, letter.step, AuditEntry.objects.first()):
            base = f"/admin/{row._meta.app_label}/{row._meta.model_name}/"
            reads = [admin.get(base, {"q": "r"}), admin.get(f"{base}{row.pk}/change/")]
            writes = [
                admin.post(base + end) for end in ("add/", f"{row.pk}/change/", f"{row.pk}/delete/")
            ]
            assert [response.status_code for response in reads + writes] == [200] * 2 + [403] * 3
        assert Step.objects.count() == 2

    @pytest.mark.parametrize("action", ["replay", "compensate", "discard"])
    def test_an_action_leads_to_the_same_preview(self, letter, signed_in, action):
        form = {"action": action, "_selected_action": letter.pk}
        response = signed_in("root", "admin").post("/admin/deadletters/letter/", form)
        batch = Batch.objects.get(action=action, status="preview", owner="root")
        assert (response.url, Letter.objects.get().pending) == (batch.get_absolute_url(), True)

    def test_accounts_and_tokens_are_managed_on_record(self, signed_in):
        admin = signed_in("root", "admin")
        new = {"username": "cy", "role": "operator", "is_active": "on"}
        assert "too short" in admin.post("/admin/dashboard/user/add/", new).text
        admin.post("/admin/dashboard/user/add/", new | {"new_password": PASSWORD})
        cy = User.objects.get(username="cy")
        admin.post(f"/admin/dashboard/user/{cy.pk}/change/", new | {"role": "viewer"})
        cy.refresh_from_db()
        assert (cy.role, cy.check_password(PASSWORD)) == ("viewer", True)
        made = admin.post("/admin/dashboard/token/add/", {"name": "ci", "role": "viewer"})
        token = Api(re.search(r"nixie_[\w-]{40,}", made.text)[0])
        assert token.get("/dead-letters").status_code == 200
        admin.post(
            "/admin/dashboard/token/",
            {"action": "revoke", "_selected_action": Token.objects.get().pk},
        )
        assert token.get("/dead-letters").status_code == 401
        done = (
            AuditEntry.objects.filter(actor="root").order_by("pk").values_list("action", flat=True)
        )
        assert list(done) == ["user.add", "user.change", "token.add", "token.revoke"]
