import json
import re

import pytest

from deadletters import edits, stopped_runs
from deadletters.batches import waves
from deadletters.models import AuditEntry
from deadletters.plans import Options
from deadletters.unmasking import unmask
from evidence import Rejected, lanes, start_run, workflow
from evidence.errors import Conflict, Invalid
from evidence.masking import mask
from evidence.models import Step
from evidence.reconciliation import lookups
from tests.support import act, drain, letter_of, plan_of, resolve, status_of, text
from tests.world import LOST

TOO_MUCH = Rejected("over the limit")


def failed_charge(world, payload):
    world.script("charge", TOO_MUCH)
    start_run("r", "shop", steps=[{"step_id": "charge", "tool": "charge", "payload": payload}])
    drain()


@pytest.mark.parametrize("coded", [False, True])
def test_an_edit_is_sent_once_and_the_original_is_kept_but_never_sent(world, configure, coded):
    if coded:
        workflow("shop")(lambda run, _: run.step("charge", "charge", {"cents": 1000}))
        configure()
        world.script("charge", TOO_MUCH)
        start_run("r", "shop")
        drain()
    else:
        failed_charge(world, {"cents": 1000})
    changed = edits.diff_of(stopped_runs.get(letter_of("r").pk), Options(payload={"cents": 100}))
    assert changed == [" {", '-  "cents": 1000', '+  "cents": 100', " }"]
    act("replay", "r", payload={"cents": 100})
    for job in (drain, lookups.sweep, lanes.release_expired, waves.advance, drain):
        job()
    assert (world.ledger, status_of("r")) == (
        [("charge", "r:charge:2", {"cents": 100})],
        "succeeded",
    )
    assert Step.objects.get(superseded=True).payload == {"cents": 1000}
    assert "cents" not in str(AuditEntry.objects.values().get())


def test_a_second_edit_runs(world):
    failed_charge(world, {"cents": 1000})
    world.script("charge", TOO_MUCH)
    for cents in (500, 100):
        act("replay", "r", payload={"cents": cents})
        drain()
    assert world.ledger == [("charge", "r:charge:3", {"cents": 100})]


def test_an_edit_is_checked_against_the_schema(world):
    failed_charge(world, {"cents": 1000})
    with pytest.raises(Invalid, match="payload"):
        act("replay", "r", payload=[100])


SECRETS = {
    "cents": 1000,
    "id": 9007199254740993,
    "headers": {"Authorization": "Bearer abc123def"},
    "hook": "https://shop:hunter22@example.com/x?token=t0ps3cret",
    "cards": [{"name": "a", "cvc": 111}, {"name": "b", "cvc": 222}],
}


def test_masked_values_and_large_integers_come_through_unchanged(world):
    failed_charge(world, SECRETS)
    shown = mask(SECRETS)
    assert not any(secret in str(shown) for secret in ("abc123", "hunter22", "t0ps3", "111"))
    act("replay", "r", payload=shown | {"cents": 100, "cards": shown["cards"][::-1]})
    drain()
    assert world.effects("charge") == [SECRETS | {"cents": 100, "cards": SECRETS["cards"][::-1]}]


@pytest.mark.parametrize(
    "change",
    [
        {"hook": "https://shop:[masked]@example.org/"},
        {"copied": "[masked]"},
        {"cards": [{"name": "c", "cvc": "[masked]"}]},
    ],
)
def test_a_mask_is_never_sent_as_the_value(world, change):
    failed_charge(world, SECRETS)
    with pytest.raises(Invalid, match="type the whole value"):
        act("replay", "r", payload=mask(SECRETS) | change)


def test_an_unchanged_payload_is_no_edit(world):
    failed_charge(world, SECRETS)
    act("replay", "r", payload=mask(SECRETS))
    drain()
    assert world.ledger == [("charge", "r:charge", SECRETS)]


def test_an_edit_after_a_verdict_gives_up_the_key_and_says_so(world):
    world.setup(pay={"max_attempts": 1})
    world.fail("r", "pay", how=LOST)
    resolve("r", "rejected")  # wrongly
    assert not plan_of("r").repeats and plan_of("r", payload={"cents": 1}).repeats
    with pytest.raises(Conflict, match="may repeat the effect of pay"):
        act("replay", "r", payload={"cents": 1})


LINK = "https://shop.example/reset?token={}"
ONE, TWO, MASKED = (LINK.format(token) for token in ("t0ps3cret", "0th3r0ne", "[masked]"))


def test_a_text_is_corrected_around_its_token(world):
    failed_charge(world, {"body": f"Helo, open {ONE} today."})
    act("replay", "r", payload={"body": f"Hello Ana,\nopen {MASKED} by Friday."})
    drain()
    assert world.effects("charge") == [{"body": f"Hello Ana,\nopen {ONE} by Friday."}]


@pytest.mark.parametrize(
    ("original", "edited", "sent"),
    [
        (ONE, MASKED.replace("reset", "renew"), ONE.replace("reset", "renew")),
        (f'<a href="{ONE}">Clik</a>', f'<a href="{MASKED}">Go</a>', f'<a href="{ONE}">Go</a>'),
        (f"Hi {ONE} or {TWO}", f"Hello {MASKED} or {MASKED} now", f"Hello {ONE} or {TWO} now"),
        (f"{ONE}&a {TWO}&b", f"{MASKED}&b {MASKED}&a", f"{TWO}&b {ONE}&a"),
        (f"Ana {ONE} Ben {TWO}", f"Ben {MASKED} Ana {MASKED}", None),
        (f"Ana {ONE} Ben {TWO}", f"Ben {MASKED}", None),
        (ONE, MASKED.replace("shop", "other"), None),
        (ONE, f"{MASKED} is [masked]", None),
    ],
)
def test_a_token_is_put_back_only_where_that_is_certain(original, edited, sent):
    if sent is None:
        with pytest.raises(Invalid, match="type the whole value"):
            unmask({"body": edited}, original={"body": original})
    else:
        assert unmask({"body": edited}, original={"body": original}) == {"body": sent}


def test_a_large_payload_is_edited_on_the_page_and_its_diff_shows_the_change(world, signed_in):
    filler = "words " * 20_000
    failed_charge(world, {"body": f"{filler}Helo{filler}"})
    address = letter_of("r").get_absolute_url()
    assert "Edit the payload" in text(signed_in().get(address))
    edit = {"payload": json.dumps({"body": f"{filler}Hello{filler}"})}
    plan = text(signed_in().post(f"{address}plan/", edit))
    assert "Helowords" in plan and "Hellowords" in plan


def test_a_payload_too_large_for_the_page_says_so(world, signed_in):
    failed_charge(world, {"body": "x" * 1_100_000})
    assert "too many to edit on a page" in text(signed_in().get(letter_of("r").get_absolute_url()))


def test_what_is_cut_short_leads_to_all_of_it_with_secrets_masked(world, signed_in, api):
    def long(end):
        return {"body": f"{'x' * 5000} t0ps3cret {end}"}

    def behind_links(letter_id):
        page = signed_in().get(f"/dead-letters/{letter_id}/").text
        links = re.findall(r'href="([^"]+)">Show all of it', page)
        return " ".join(text(signed_in().get(link)) for link in links)

    world.script("draft", lambda: long("of the result") | {"token": "t0ps3cret"})
    world.script("mail", TOO_MUCH)
    steps = [
        {"step_id": "draft", "tool": "draft", "payload": {}},
        {"step_id": "mail", "tool": "mail", "payload": long("of the payload")},
    ]
    start_run("r", "shop", steps=steps)
    drain()
    said = behind_links(letter_of("r").pk)
    assert "[masked] of the payload" in said and "[masked] of the result" in said
    reported = api("agent").post("/dead-letters", taskId="t", originalPayload=long("of the task"))
    assert "of the task" in behind_links(reported.json()["id"])
