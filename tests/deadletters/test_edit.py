import pytest

from deadletters import edits, stopped_runs
from deadletters.batches import waves
from deadletters.models import AuditEntry
from deadletters.plans import Options
from evidence import Rejected, lanes, start_run, workflow
from evidence.errors import Conflict, Invalid
from evidence.masking import mask
from evidence.models import Step
from evidence.reconciliation import lookups
from tests.support import act, drain, letter_of, plan_of, resolve, status_of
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
