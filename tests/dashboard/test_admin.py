import re

import pytest

from dashboard.models import Token, User
from deadletters.batches import waves
from deadletters.models import AuditEntry, Batch, Letter
from evidence import Rejected
from evidence.models import Run, Step
from tests.support import PASSWORD, Api, drain, letter_of, status_of


@pytest.fixture
def admin(signed_in):
    return signed_in("root", "admin")


def test_records_can_be_read_and_never_changed(world, admin):
    world.fail("r", "charge", "mail", how=Rejected("No such mailbox."))
    for model in (Letter, Run, Step, AuditEntry):
        place = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        one = f"{place}{model.objects.first().pk}/"
        assert admin.get(place).status_code == admin.get(f"{one}change/").status_code == 200
        for write in (f"{place}add/", f"{one}change/", f"{one}delete/"):
            assert admin.post(write, {"post": "yes"}).status_code == 403


@pytest.mark.parametrize(
    ("action", "ends"),
    [("replay", "succeeded"), ("compensate", "compensated"), ("discard", "discarded")],
)
def test_an_action_goes_through_the_preview_and_the_audit_log(world, admin, action, ends):
    letter = world.fail("r", "charge", "mail", how=Rejected("No such mailbox."))
    chosen = {"action": action, "_selected_action": letter.pk}
    preview = admin.post("/admin/deadletters/letter/", chosen).url
    assert letter_of("r").pending
    admin.post(f"{preview}control/", {"do": "confirm", "reason": "from the admin"})
    waves.turn(Batch.objects.get().pk)
    drain()
    assert status_of("r") == ends and world.effects().count("charge") == 1
    entry = AuditEntry.objects.get(action=f"letter.{action}")
    assert (entry.actor, entry.reason) == ("root", "from the admin")


def test_accounts_and_tokens_are_managed_on_record(admin):
    form = {"username": "ben", "role": "viewer", "is_active": "on", "new_password": PASSWORD}
    admin.post("/admin/dashboard/user/add/", form)
    ben = User.objects.get(username="ben")
    admin.post(f"/admin/dashboard/user/{ben.pk}/change/", {"role": "operator", "is_active": "on"})
    made = admin.post("/admin/dashboard/token/add/", {"name": "ci", "role": "viewer"})
    api = Api(re.search(r"nixie_[\w-]{40,}", made.text)[0])
    assert api.get("/dead-letters").status_code == 200
    revoke = {"action": "revoke", "_selected_action": Token.objects.get().pk}
    admin.post("/admin/dashboard/token/", revoke)

    assert api.get("/dead-letters").status_code == 401
    ben.refresh_from_db()
    assert ben.role == "operator" and ben.check_password(PASSWORD)
    acts = AuditEntry.objects.filter(actor="root").order_by("pk").values_list("action", flat=True)
    assert list(acts) == ["user.add", "user.change", "token.add", "token.revoke"]


def test_an_operator_is_told_that_the_admin_is_not_theirs(signed_in):
    assert signed_in().get("/admin/", follow=True).status_code == 403
