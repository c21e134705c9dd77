from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.db.models import Count
from django.utils import timezone

from deadletters import audit, claims
from deadletters.batches import controls, previews, waves
from deadletters.models import AuditEntry, Batch, Cause, Letter
from deadletters.plans import Options
from evidence import Rejected
from evidence.errors import Conflict, Forbidden, Invalid
from tests.support import ANA, BEN, act, drain, held, letter_of, plan_of, resolve
from tests.world import LOST

DOWN = Rejected("the mail service is down")


def outage(world, count, prefix="r", tools=("charge", "mail")):
    world.outage(count, *tools, how=DOWN, prefix=prefix)


def preview(action="replay", actor=ANA, **given):
    letters, scope = previews.by_filter(given)
    return previews.preview(action, letters, actor=actor, scope=scope, options=Options())


def start(action="replay", rate=1000, **given):
    return controls.confirm(preview(action, **given).pk, actor=ANA, reason="it is back", rate=rate)


def work(batch):
    """Take turns, as workers would, until the batch no longer runs; return its counts."""
    while controls.find(batch.pk).status == "running":
        waves.turn(batch.pk)
        drain()
    waves.turn(batch.pk)
    batch.refresh_from_db()
    return {state: count for state, count in controls.progress(batch).items() if count}


def test_a_preview_totals_the_consequences_and_changes_nothing(world):
    outage(world, 4)
    world.fail("doubt", "mail", how=LOST)
    batch = preview()
    totals = batch.totals
    assert (totals["letters"], totals["calls"], totals["reused"]) == (4, {"mail": 4}, 4)
    assert (totals["repeats"], held(batch)) == (0, {"by doubt": 1})
    waves.advance()
    assert Letter.objects.filter(status="pending_review").count() == 5


def test_replays_go_in_growing_waves_with_an_outcome_and_an_entry_for_each(world):
    outage(world, 40)
    world.fail("doubt", "charge", how=LOST)
    batch = start()
    assert (work(batch), batch.status) == ({"succeeded": 40, "held": 1}, "done")
    sizes = batch.items.filter(state="succeeded").values_list("wave").annotate(Count("pk"))
    assert sorted(sizes) == [(1, 1), (2, 5), (3, 25), (4, 9)]
    assert (len(world.effects("mail")), len(world.effects("charge"))) == (40, 41)
    on_record = AuditEntry.objects.filter(via=str(batch), target__startswith="letter")
    assert (on_record.count(), audit.verify().problem) == (41, "")


def test_a_wave_waits_for_real_outcomes(world):
    outage(world, 5)
    batch = start()
    assert [waves.turn(batch.pk) for _ in range(3)] == [1, 0, 0]


@pytest.mark.parametrize(("how", "state"), [(DOWN, "failed"), (LOST, "doubt")])
def test_a_batch_halts_after_its_first_wave_while_the_provider_is_still_down(world, how, state):
    outage(world, 200, tools=["mail"])
    world.down["mail"] = how
    batch = start()
    assert (work(batch), batch.status) == ({state: 1, "waiting": 199}, "halted")
    assert Letter.objects.filter(status="pending_review").count() == 200


def test_a_halted_batch_resumes_with_one_letter(world):
    outage(world, 12)
    world.script("mail", None, DOWN)
    batch = start()
    assert work(batch) == {"succeeded": 5, "failed": 1, "waiting": 6}
    controls.resume(batch.pk, actor=BEN, reason="one bad address")
    assert waves.turn(batch.pk) == 1
    assert work(batch) == {"succeeded": 11, "failed": 1}


def test_only_what_the_filter_matches_changes_and_a_bad_filter_is_an_error(world):
    outage(world, 3)
    outage(world, 2, prefix="vip")
    wrong = [{"qq": "vip"}, {"reason": "rejekted"}, {"since": "yesterday"}, {"cause": "x"}]
    blank = [{"run_id": ""}, {"q": " \t"}, {"status": ""}, {"cause": "", "tool": "mail"}]
    for bad in wrong + blank:
        with pytest.raises(Invalid, match=next(iter(bad))):
            preview("discard", **bad)
    assert work(start("discard", q="vip")) == {"succeeded": 2}
    discarded = Letter.objects.filter(status="discarded").values_list("run__run_id", flat=True)
    assert sorted(discarded) == ["vip0", "vip1"]


def test_letters_that_arrive_after_the_preview_are_left_alone(world):
    outage(world, 10)
    batch = preview()
    outage(world, 5, prefix="later")
    assert work(controls.confirm(batch.pk, actor=ANA, reason="ok")) == {"succeeded": 10}
    assert Letter.objects.filter(status="pending_review").count() == 5


def test_a_batch_and_two_single_replays_race_for_one_letter(world):
    outage(world, 1)
    batch = start()

    def single(name):
        try:
            return act("replay", "r0", actor=replace(ANA, name=name))
        except Conflict as conflict:
            return str(conflict)
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as pool:
        singles = pool.map(single, ["cy", "di"])
        waves.turn(batch.pk)
    work(batch)
    winner = AuditEntry.objects.get(action="letter.replay").actor
    losers = [text for text in [*singles, batch.items.get().refusal] if text]
    assert len(losers) == 2 and all(f"{winner} replayed it" in text for text in losers)
    assert world.effects() == ["charge", "mail"]


def test_a_batch_can_be_paused_and_stopped(world):
    outage(world, 4)
    batch = start()
    waves.turn(batch.pk)
    controls.pause(batch.pk, actor=BEN, reason="wait")
    drain()
    assert waves.turn(batch.pk) == 0
    controls.stop(batch.pk, actor=BEN, reason="wrong set")
    assert work(batch) == {"succeeded": 1, "stopped": 3}
    assert AuditEntry.objects.filter(action="letter.skip", actor="ben").count() == 3
    with pytest.raises(Conflict, match="is stopped"):
        controls.resume(batch.pk, actor=BEN, reason="go")


def test_a_batch_keeps_to_its_rate(world):
    outage(world, 6)
    with time_machine.travel(timezone.now(), tick=False) as clock:
        batch = start("discard", rate=2)
        taken = []
        for _ in range(8):
            taken.append(waves.turn(batch.pk))
            clock.shift(0.25)
    assert taken == [1, 0, 1, 0, 1, 0, 1, 0]


def test_a_batch_compensates(world):
    outage(world, 7)
    outage(world, 1, prefix="bare", tools=["mail"])
    assert work(start("compensate")) == {"succeeded": 7, "held": 1}
    assert len(world.effects("refund")) == 7


def test_a_claim_on_a_cause_holds_back_anothers_batch_until_it_lapses(world):
    outage(world, 2)
    claims.claim(Cause.objects.get(), actor=BEN)
    assert letter_of("r0").claimant == "ben"
    assert held(preview()) == {"claimed by ben": 2}
    assert held(preview(actor=BEN)) == {}
    with pytest.raises(Conflict, match="ben has claimed"):
        claims.claim(Cause.objects.get(), actor=ANA)
    with time_machine.travel(timezone.now() + timedelta(minutes=31)):
        assert (letter_of("r0").claimant, held(preview())) == ("", {})


class TestApprovals:
    def test_a_repeat_waits_for_another_person(self, world):
        world.setup("[approvals]\nrepeats = true")
        outage(world, 1)
        request = act(
            "replay", "r0", from_step="charge", plan_hash=plan_of("r0", from_step="charge").hash
        )
        assert (work(request), request.status) == ({"waiting": 1}, "awaiting_approval")
        own_token, no_user = replace(ANA, via="token t"), replace(BEN, user_id=None)
        for actor in (ANA, own_token, no_user, replace(BEN, role="viewer")):
            with pytest.raises(Forbidden):
                controls.approve(request.pk, actor=actor, reason="fine")
        with pytest.raises(Conflict):
            controls.resume(request.pk, actor=ANA, reason="a way around")
        controls.approve(request.pk, actor=BEN, reason="the customer asked")
        assert work(request) == {"succeeded": 1}
        assert world.effects() == ["charge", "charge", "mail"]
        assert AuditEntry.objects.get(action="letter.replay").detail["approved_by"] == "ben"

    def test_a_changed_plan_needs_approval_again(self, world):
        world.setup("[approvals]\nsensitive = true", mail={"sensitive": True})
        outage(world, 1)
        first = act("replay", "r0")
        edited = act("replay", "r0", payload={"for": "someone else"})
        assert edited.status == "awaiting_approval"
        controls.approve(edited.pk, actor=BEN, reason="fine")
        work(edited)
        with pytest.raises(Conflict, match="plan has changed"):
            controls.approve(first.pk, actor=BEN, reason="fine")
        assert world.effects("mail") == [{"for": "someone else"}]

    def test_size_needs_approval_and_a_token_without_a_user_cannot_ask(self, world):
        world.setup("[approvals]\nlarger_than = 2")
        outage(world, 3)
        assert start("discard").status == "awaiting_approval"
        robot = replace(ANA, name="ci (token)", user_id=None)
        with pytest.raises(Forbidden, match="without a user"):
            controls.confirm(preview(actor=robot).pk, actor=robot, reason="go")
        with pytest.raises(Forbidden, match="ben's"):
            controls.confirm(preview(actor=BEN).pk, actor=ANA, reason="go")

    def test_a_verdict_is_no_way_around_it(self, world):
        world.setup("[approvals]\nsensitive = true", charge={"sensitive": True})
        world.script("mail", LOST)
        world.start("r", "mail", "charge")
        drain()
        with pytest.raises(Conflict, match="second operator"):
            resolve("r", "accepted", result={})
        resolve("r", "accepted", result={}, then="hold")
        assert act("replay", "r").status == "awaiting_approval"

    def test_they_are_off_by_default(self, world):
        world.setup(mail={"sensitive": True})
        outage(world, 1)
        assert (act("replay", "r0"), Batch.objects.count()) == (None, 0)


def test_a_filter_is_put_in_words(db):
    _, words = previews.by_filter({"q": "full", "doubt": "no", "effects": "yes", "tool": "mail"})
    assert words == "letters with a match for “full”, no doubt, effects, tool mail"
