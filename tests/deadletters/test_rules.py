from datetime import timedelta

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from deadletters import actions, audit, claims, stopped_runs
from deadletters.batches import controls, waves
from deadletters.models import AuditEntry, Batch, Cause, Letter, Rule
from deadletters.rules import editing, matching, running
from evidence import Rejected, Retryable, Unknown
from evidence.errors import Conflict, Forbidden
from evidence.models import Provider, Run
from tests.support import ANA, BEN, act, drain, letter_of, resolve, status_of, text
from tests.world import LOST

NO, BUSY = Rejected("no"), Retryable("busy")
AT_ONCE = {"condition": "delay", "delay": timedelta(microseconds=1)}


def switched_on(**settings):
    rule = Rule(name=f"rule {Rule.objects.count()}", **settings)
    editing.save(rule, actor=ANA)
    editing.switch_on(rule.pk, version=rule.version, actor=ANA, reason="safe")
    return Rule.objects.get(pk=rule.pk)


def let_them_work():
    running.apply()
    while batch := Batch.objects.filter(status="running").first():
        waves.turn(batch.pk)
        drain()


def pending():
    return set(Letter.objects.filter(status="pending_review").values_list("run__run_id", flat=True))


def test_a_backlog_drains_once_fresh_traffic_shows_a_recovery(world):
    world.outage(8, "charge", "mail", how=BUSY)
    rule = switched_on(provider="mail")
    let_them_work()
    assert len(pending()) == running.forecast(rule).waiting == 8
    Provider.objects.update(open_until=None)
    world.start("fresh", "mail")
    drain()
    assert running.forecast(rule).totals.calls == {"mail": 8}
    let_them_work()
    assert (len(world.effects("charge")), len(world.effects("mail")), pending()) == (8, 9, set())
    assert AuditEntry.objects.filter(action="letter.replay", actor="rule 0 (rule)").count() == 8
    assert not audit.verify().problem


def test_a_recovery_cures_a_refusal_only_if_the_rule_names_it(world):
    world.fail("r", "charge", how=NO)
    world.start("fresh", "charge"), drain()
    switched_on(provider="charge")
    let_them_work()
    assert pending() == {"r"}
    switched_on(reason="rejected")
    let_them_work()
    assert pending() == set()


def test_without_traffic_one_letter_is_the_trial(world, clock):
    world.setup(mail={"breaker_threshold": 2, "breaker_cooldown": 0.001})
    world.outage(4, "mail", how=BUSY)
    switched_on()
    clock(seconds=1)
    world.down["mail"] = BUSY
    let_them_work()
    assert Batch.objects.get().totals["letters"] == 1 and len(pending()) == 4
    world.down.clear()
    for _ in range(3):
        clock(seconds=1)
        let_them_work()
    assert [batch.totals["letters"] for batch in Batch.objects.order_by("pk")] == [1, 1, 3]
    assert len(world.effects("mail")) == 4


def test_trials_do_not_use_up_the_cap_however_long_the_outage(world, clock):
    world.setup(mail={"breaker_threshold": 0, "max_attempts": 1})
    world.outage(2, "mail", how=BUSY)
    switched_on(cap=2)
    world.down["mail"] = BUSY
    for _ in range(10):
        clock(minutes=16)
        let_them_work()
    assert len(world.calls) == 2 + 10
    world.down.clear()
    for _ in range(2):
        clock(minutes=16)
        let_them_work()
    assert len(world.effects("mail")) == 2


def test_trials_that_end_in_doubt_become_rarer(world, clock):
    world.setup(mail={"breaker_threshold": 0, "breaker_cooldown": 60, "max_attempts": 1})
    world.outage(6, "mail", how=BUSY)
    switched_on()
    world.down["mail"] = Unknown("HTTP 503")
    for _ in range(6):
        clock(seconds=61)
        let_them_work()
    assert Letter.objects.filter(doubt=True).count() == 2


def test_trials_that_an_earlier_release_counted_are_given_back(world, clock):
    world.setup(mail={"breaker_threshold": 0, "max_attempts": 1})
    world.outage(1, "mail", how=BUSY)
    switched_on()
    world.down["mail"] = BUSY
    for _ in range(2):
        clock(minutes=16)
        let_them_work()
    Batch.objects.update(trial=False)
    Letter.objects.update(rule_trials=0, rule_replays=3)
    loader = MigrationExecutor(connection).loader
    (name,) = [name for _, name in loader.disk_migrations if name.endswith("_rule_trials")]
    with connection.cursor() as cursor:
        cursor.execute(loader.get_migration("deadletters", name).operations[-1].sql)
    assert (letter_of("r0").rule_trials, letter_of("r0").rule_replays) == (2, 1)


@pytest.mark.parametrize("how", ["off", "remove", "change"])
def test_a_rule_that_is_no_longer_on_starts_no_further_letter(world, how):
    world.outage(4, "mail", how=NO)
    rule = switched_on(**AT_ONCE)
    running.apply()
    waves.turn(Batch.objects.get().pk)
    if how == "off":
        editing.switch_off(rule.pk, actor=BEN, reason="wrong")
    elif how == "remove":
        editing.remove(rule.pk, actor=BEN, reason="wrong")
    else:
        editing.save(rule, actor=BEN)
    drain()
    let_them_work()
    assert Batch.objects.get().status == "stopped" and len(pending()) == 3
    assert AuditEntry.objects.filter(actor="ben", action__startswith="rule.").count() == 1
    assert not audit.verify().problem


@pytest.mark.parametrize(
    ("minutes", "words"), [(150, "2 h 30 min"), (1.5, "1 min 30 s"), (3001, "2 d 2 h 1 min")]
)
def test_its_times_read_as_they_were_set(db, signed_in, minutes, words):
    rule = Rule.objects.create(name="a", condition="delay", delay=timedelta(minutes=minutes))
    assert f"(at least {words})" in text(signed_in().get(rule.get_absolute_url()))


@pytest.mark.parametrize(
    "other",
    [
        {"workflow": "x"},
        {"tool": "x"},
        {"provider": "x"},
        {"reason": "expired"},
        {"error_code": "x"},
        {"max_age": timedelta(minutes=1)},
        {"delay": timedelta(minutes=3)},
    ],
)
def test_it_takes_only_what_it_matches(world, clock, other):
    cause = world.fail("r", "mail", how=NO).cause
    same = {name: getattr(cause, name) for name in matching.MATCHES} | AT_ONCE
    clock(minutes=2)
    switched_on(**same | other)
    let_them_work()
    assert pending() == {"r"}
    switched_on(**same)
    let_them_work()
    assert status_of("r") == "succeeded"


def test_the_cap_ends_a_loop_even_between_two_rules(world):
    world.fail("r", "mail", how=NO)
    world.down["mail"] = NO
    rule = switched_on(**AT_ONCE, cap=3)
    switched_on(**AT_ONCE, cap=3)
    for _ in range(8):
        let_them_work()
    assert len(world.calls) == 1 + 3
    assert running.forecast(rule).totals.held_in_words == {"by the cap": 1}


@pytest.mark.parametrize("action", ["replay", "discard"])
def test_it_leaves_doubt_and_what_a_person_has_decided(world, action):
    world.fail("doubt", "mail", how=LOST)
    world.fail("held", "charge", how=LOST)
    resolve("held", "accepted", then="hold", result={"id": "1"})
    restored = world.fail("restored", "mail", how=NO)
    act("discard", "restored")
    with stopped_runs.locked(restored.pk) as case:
        actions.undo_discard(case, actor=BEN, reason="wanted after all")
    switched_on(**AT_ONCE, action=action)
    let_them_work()
    assert pending() == {"doubt", "held", "restored"} and not Batch.objects.exists()


def test_it_discards_an_expired_run_only_if_no_effect_stands(world):
    world.fail("plain", "mail", how=NO)
    world.fail("charged", "charge", "mail", how=NO)
    Run.objects.update(expires_at=timezone.now())
    world.fail("in-time", "mail", how=NO)
    switched_on(condition="expired", action="discard")
    let_them_work()
    assert pending() == {"charged", "in-time"}


def test_it_skips_a_claimed_cause_until_the_claim_lapses(world, clock):
    world.fail("r", "mail", how=NO)
    claims.claim(Cause.objects.get(), actor=BEN)
    switched_on(**AT_ONCE)
    let_them_work()
    assert pending() == {"r"}
    clock(minutes=31)
    let_them_work()
    assert pending() == set()


def test_it_asks_for_approval_and_its_owner_cannot_give_it(world):
    world.setup("approvals.sensitive = true", charge={"sensitive": True})
    world.fail("r", "charge", how=NO)
    switched_on(**AT_ONCE)
    let_them_work(), let_them_work()
    asked = Batch.objects.get(status="awaiting_approval")
    with pytest.raises(Forbidden):
        controls.approve(asked.pk, actor=ANA, reason="mine")
    assert world.effects() == []
    controls.approve(asked.pk, actor=BEN, reason="fine")
    let_them_work()
    assert world.effects() == ["charge"]


def test_an_edited_charge_is_made_once(world):
    world.fail("r", "charge", how=NO)
    switched_on(**AT_ONCE)
    running.apply()  # its batch is frozen before the edit
    act("replay", "r", payload={"cents": 100})
    drain(), let_them_work(), let_them_work()
    assert world.effects("charge") == [{"cents": 100}]


def test_stopping_its_batch_switches_it_off(world):
    world.fail("r", "mail", how=NO)
    switched_on(**AT_ONCE)
    running.apply()
    controls.stop(Batch.objects.get().pk, actor=BEN, reason="not now")
    let_them_work()
    assert letter_of("r").pending and not Rule.objects.get().enabled


def test_it_is_managed_on_its_page_and_switched_on_only_as_shown(world, signed_in):
    world.fail("r", "charge", "mail", how=NO)
    world.fail("doubt", "mail", how=LOST)
    client = signed_in()
    form = {"name": "<b>Mail", "tool": "mail", "condition": "delay", "action": "replay", "cap": 2}
    assert "Say how long to wait" in client.post("/rules/new/", form).text
    address = client.post("/rules/new/", form | {"delay": 5}).url
    page = client.get(address)
    for shown in (
        "0 runs go on",
        "1 held back by doubt",
        "1 more waits",
        "2 now to review",
        "Switch on",
    ):
        assert shown in text(page)
    assert "<b>Mail" not in page.text and 'value="5"' in page.text
    assert "already exists" in client.post("/rules/new/", form | {"delay": 5}).text
    assert "has had the workflow shpo" in text(
        client.post(address, form | {"delay": 6, "workflow": "shpo"}, follow=True)
    )
    on = {"do": "on", "reason": "safe"}
    assert client.post(f"{address}control/", on | {"version": 1}).status_code == 409
    client.post(f"{address}control/", on | {"version": 2})
    with pytest.raises(Conflict, match="already on"):
        editing.switch_on(Rule.objects.get().pk, version=2, actor=BEN, reason="again")
    client.post(f"{address}control/", {"do": "remove", "reason": "done"})
    done = AuditEntry.objects.filter(actor="ana").order_by("pk").values_list("action", flat=True)
    assert list(done) == ["rule.add", "rule.change", "rule.on", "rule.remove"]
