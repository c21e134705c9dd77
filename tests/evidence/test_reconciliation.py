"""Late results, look-ups and webhooks: what they settle, and what they leave to a person."""

from datetime import timedelta

import pytest
from django.db.models.functions import Now
from django.utils import timezone

from deadletters import claims, stopped_runs
from deadletters.models import AuditEntry, Letter
from evidence import Rejected, Retryable
from evidence.errors import Conflict
from evidence.models import Attempt, Event, EventKind, Step
from evidence.receipts import Outcome, Receipt
from evidence.reconciliation import deliveries, late_results, lookups
from tests.faults.mishaps import Stall, lapse, pass_deadlines
from tests.support import ANA, act, drain, letter_of, plan_of, resolve, status_of, step_of
from tests.world import LOST


def lose(world, name):
    """A worker goes silent in its call to `name`, and another finds the run."""
    frozen = Stall(world, name)
    lapse()
    drain()
    pass_deadlines()
    return frozen


def webhook(name="mail", external_id="evt_1", **fields):
    step = Step.objects.filter(idempotency_key=f"r:{name}").first()
    sent = {"result": {"id": "m_1"}, "provider_message_id": "m_1"}
    fields = sent | {"reference": step.reference if step else ""} | fields
    deliveries.record(provider=name, kind=EventKind.DELIVERED, external_id=external_id, **fields)


def sweep():
    Step.objects.exclude(look_up_at=None).update(look_up_at=timezone.now())
    lookups.sweep()


def flagged():
    return Event.objects.filter(needs_review=True).count()


def audited():
    return list(AuditEntry.objects.order_by("pk").values_list("action", flat=True))


def test_a_late_acceptance_ends_the_doubt_and_the_run_goes_on(world):
    world.start("r", "charge", "mail")
    lose(world, "charge").wake()
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge", "mail"])
    assert (letter_of("r").status, audited()) == ("resolved", ["letter.evidence"])
    assert Attempt.objects.get(step__step_id="charge").outcome == "unknown"


def test_a_late_refusal_ends_the_doubt_and_leaves_the_letter_to_replay(world):
    world.start("r", "charge")
    lose(world, "charge").wake(Retryable())
    assert (step_of("r", "charge").status, letter_of("r").doubt) == ("rejected", False)
    act("replay", "r")
    drain()
    assert world.effects() == ["charge"]


def test_a_late_refusal_says_nothing_about_another_attempt(world):
    world.start("r", "pay")
    frozen = Stall(world, "pay")
    world.down["pay"] = LOST
    lapse()
    drain()
    frozen.wake(Retryable())
    assert step_of("r", "pay").status == "unknown"


def test_a_late_timeout_does_not_hide_the_acceptance_that_follows_it(world):
    world.start("r", "charge")
    frozen = lose(world, "charge")
    late_results.record(step_of("r", "charge"), 1, Receipt(Outcome.UNKNOWN, "timeout"))
    frozen.wake()
    assert step_of("r", "charge").status == "accepted"


def test_a_late_acceptance_cancels_a_replay_that_has_not_started(world):
    world.start("r", "charge", "mail")
    frozen = lose(world, "charge")
    resolve("r", "rejected")
    act("replay", "r")
    frozen.wake()
    drain()
    assert (letter_of("r").error_code, flagged()) == ("verdict_contradicted", 1)
    assert (step_of("r", "charge").status, world.effects()) == ("unknown", ["charge"])
    resolve("r", "accepted", result={"id": "charge_1"})
    drain()
    assert (status_of("r"), world.effects(), flagged()) == ("succeeded", ["charge", "mail"], 0)


def test_a_late_acceptance_cancels_an_edited_replay_too(world):
    world.start("r", "charge")
    frozen = lose(world, "charge")
    resolve("r", "rejected")
    act("replay", "r", payload={"cents": 100})
    frozen.wake()
    drain()
    assert (step_of("r", "charge").idempotency_key, len(world.calls)) == ("r:charge", 1)


@pytest.mark.parametrize("earlier", ["draft", "reserve", "pay"])
def test_a_late_acceptance_cancels_a_replay_that_is_busy_with_an_earlier_step(world, earlier):
    world.start("r", earlier, "charge")
    frozen = lose(world, "charge")
    resolve("r", "rejected")
    act("replay", "r", from_step=earlier, plan_hash=plan_of("r", from_step=earlier).hash)
    replaying = Stall(world, earlier)
    frozen.wake()
    replaying.wake()
    drain()
    sweep()
    drain()
    assert (status_of("r"), len(world.effects("charge"))) == ("dead", 1)
    assert stopped_runs.get(letter_of("r").pk).first_doubt.step_id == "charge"


def test_a_late_acceptance_cancels_a_second_refund(world):
    world.fail("r", "charge", "mail", how=Rejected())
    act("compensate", "r")
    frozen = lose(world, "refund")
    resolve("r", "rejected")
    act("compensate", "r")
    frozen.wake()
    drain()
    assert (letter_of("r").doubt, world.effects()) == (True, ["charge", "refund"])
    resolve("r", "accepted", result={})
    drain()
    assert (status_of("r"), world.effects()) == ("compensated", ["charge", "refund"])


def test_an_effect_that_turns_up_during_a_compensation_is_undone_with_the_rest(world):
    world.start("r", "reserve", "charge", "mail")
    frozen = lose(world, "charge")
    resolve("r", "rejected")
    act("compensate", "r")
    frozen.wake()
    with pytest.raises(Conflict, match="compensation has begun"):
        resolve("r", "accepted", result={})
    resolve("r", "accepted", result={}, then="hold")
    act("compensate", "r")
    drain()
    assert world.effects() == ["reserve", "charge", "refund", "release"]


def test_evidence_too_late_to_stop_a_resend_is_flagged(world):
    world.start("r", "charge")
    frozen = lose(world, "charge")
    resolve("r", "rejected")
    act("replay", "r")
    drain()
    frozen.wake()
    assert (status_of("r"), step_of("r", "charge").result) == ("succeeded", {"id": "charge_1"})
    assert (flagged(), audited()[-1]) == (1, "letter.contradicted")


@pytest.mark.parametrize(("late", "flags"), [(Rejected(), 1), (None, 0)])
def test_a_verdict_of_accepted_stands_and_only_a_contradiction_is_flagged(world, late, flags):
    world.start("r", "charge")
    frozen = lose(world, "charge")
    resolve("r", "accepted", result={"id": "by hand"})
    frozen.wake(late)
    assert (step_of("r", "charge").result, flagged()) == ({"id": "by hand"}, flags)


@pytest.mark.parametrize(
    ("hold", "status"),
    [
        (lambda: act("discard", "r"), "discarded"),
        (lambda: claims.claim(letter_of("r"), actor=ANA), "dead"),
        (lambda: claims.claim(letter_of("r").cause, actor=ANA), "dead"),
    ],
)
def test_evidence_is_recorded_but_resumes_no_run_that_a_person_has_taken(world, hold, status):
    world.start("r", "charge", "mail")
    frozen = lose(world, "charge")
    hold()
    frozen.wake()
    drain()
    assert (status_of("r"), step_of("r", "charge").status) == (status, "accepted")
    assert (letter_of("r").doubt, letter_of("r").effects, len(world.calls)) == (False, 1, 1)


def test_evidence_resumes_no_compensation(world):
    world.fail("r", "reserve", "charge", "mail", how=Rejected())
    act("compensate", "r")
    lose(world, "refund").wake()
    drain()
    assert (status_of("r"), letter_of("r").effects) == ("dead", 1)
    act("compensate", "r")
    drain()
    assert world.effects() == ["reserve", "charge", "refund", "release"]


def test_a_look_up_that_finds_the_call_clears_the_doubt_and_a_miss_proves_nothing(world):
    answers = [None, RuntimeError("search is down"), {"id": "ch_7"}]

    def search(payload, call):
        assert (payload, call.key) == ({"for": "r"}, "r:charge")
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    world.setup(charge={"lookup": search})
    world.script("charge", LOST)
    world.start("r", "charge", "mail")
    drain()
    for _ in range(2):
        sweep()
        assert (step_of("r", "charge").status, Event.objects.count()) == ("unknown", 0)
    sweep()
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge", "mail"])
    assert (step_of("r", "charge").provider_message_id, audited()) == ("ch_7", ["letter.evidence"])


def test_look_ups_are_timed_from_the_latest_attempt(world):
    world.setup(charge={"lookup": lambda payload: None})
    world.fail("r", "charge", how=Rejected())
    Step.objects.update(first_called_at=Now() - timedelta(days=30))
    world.script("charge", LOST)
    act("replay", "r")
    drain()
    sweep()
    assert step_of("r", "charge").look_up_at < timezone.now() + timedelta(minutes=1)


def test_proof_without_a_usable_result_ends_the_doubt_but_does_not_go_on(world):
    world.fail("r", "mail", how=LOST)
    webhook(result=None)
    assert (step_of("r", "mail").status, status_of("r")) == ("accepted", "dead")


def test_a_webhook_that_comes_twice_counts_once(world):
    world.fail("r", "mail", how=LOST)
    webhook()
    webhook()
    drain()
    assert (status_of("r"), Event.objects.count(), len(audited())) == ("succeeded", 1, 1)


def test_a_webhook_that_came_during_the_call_clears_the_doubt_after_it(world):
    world.start("r", "mail")
    call = Stall(world, "mail")
    webhook()
    call.wake(TimeoutError())
    sweep()
    drain()
    assert (status_of("r"), Letter.objects.get().status) == ("succeeded", "resolved")


def test_a_webhook_that_came_before_the_receipt_finds_its_step(world):
    webhook(provider_message_id="mail_1")
    world.start("r", "mail")
    drain()
    sweep()
    assert Event.objects.get().step == step_of("r", "mail")


def test_a_webhook_about_a_resend_contradicts_nobody(world):
    world.fail("r", "mail", how=TimeoutError())
    resolve("r", "rejected")
    act("replay", "r")
    drain()
    webhook(provider_message_id="mail_1")
    assert flagged() == 0
    webhook(external_id="evt_2", provider_message_id="another")
    assert flagged() == 1
