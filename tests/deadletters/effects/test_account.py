"""Search, the letter, the run's page, exports and the API give one account of an effect."""

from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from evidence import Rejected, recovery, start_run
from evidence.errors import Invalid
from evidence.models import EventKind, Run
from evidence.reconciliation import deliveries
from tests.deadletters.outside.test_exports import move_to_an_empty_nixie, run
from tests.evidence.tools.conftest import MAIL
from tests.guard.agent import Agent, pass_the_time_limits
from tests.servers import Reply
from tests.support import act, drain, plan_of, resolve, step_of
from tests.world import LOST

ANA = "ana@example.com"
BEN = "ben@example.com"
NO = Rejected("no")


def mail_and_stop(**fields):
    mail = {"step_id": "mail", "tool": "it", "payload": MAIL | fields}
    start_run("r", "shop", steps=[mail, {"step_id": "next", "tool": "no_such_tool", "payload": {}}])
    drain()


def test_a_bounced_mail_is_not_delivered(desk, mailer, postmark_says):
    mailer("postmark")
    mail_and_stop(reply_to="help@example.com")
    assert desk.found(ANA)[0] == ("mail", "done")
    postmark_says("Delivery", ANA, minute=1)
    postmark_says("Transient", ANA, minute=2)
    assert desk.effects("r")["mail"]["state"] == "delivered"
    postmark_says("HardBounce", ANA, minute=3)
    postmark_says("Delivery", ANA, minute=0)  # an older event that comes late
    for said in desk.everywhere("r", ANA):
        assert "Not delivered" in said and "Done" not in said
    assert desk.effects("r")["mail"]["not_delivered"] == {ANA: "Bounced: No such mailbox"}


def test_a_bounce_may_come_before_the_receipt_and_concerns_one_recipient(
    desk, mailer, postmark_says, web_server
):
    mailer("postmark")
    web_server.answer = Reply(200, {"ErrorCode": 0, "Message": "OK", "MessageID": "m1"})
    postmark_says("HardBounce", BEN)
    mail_and_stop(cc=BEN)
    postmark_says("Delivery", ANA)
    assert desk.effects("r")["mail"]["state"] == "partly_delivered"
    assert desk.found(ANA)[0] == ("mail", "delivered")
    assert desk.found(BEN)[0] == ("mail", "not_delivered")


def test_a_refused_recipient_shows_everywhere_and_outlasts_the_payload(desk, smtp, mail_server):
    smtp()
    mail_server.script(ANA, "550 5.1.1 no such user")
    mail_and_stop(cc=BEN)
    for said in desk.everywhere("r", ANA):
        assert "Not delivered" in said and ANA in said
    Run.objects.get().steps.update(payload=None, result=None)
    assert desk.found(ANA)[0] == ("mail", "not_delivered")
    assert desk.found(BEN)[0] == ("mail", "done")


def test_a_verdict_leaves_the_time_of_the_call_and_names_its_person(world, desk, clock):
    world.fail("r", "charge", how=LOST, subject="cus_1")
    called_at = step_of("r", "charge").first_called_at
    clock(hours=5)
    resolve("r", "accepted", result={"id": "ch_1"}, then="hold")
    for said in desk.everywhere("r", "cus_1"):
        assert "the word of ana" in said
    charge = desk.effects("r")["charge"]
    assert abs(datetime.fromisoformat(charge["at"]) - called_at) < timedelta(minutes=1)
    assert datetime.fromisoformat(charge["word"]["at"]) - called_at > timedelta(hours=4)
    provider_confirms(step_of("r", "charge"))
    assert desk.effects("r")["charge"]["word"]["witness"] == "provider"


def provider_confirms(step):
    deliveries.record(
        provider=step.provider, kind=EventKind.SENT, external_id="e1", reference=step.reference
    )


def test_proof_outweighs_a_verdict_that_it_did_not_happen(world, desk):
    world.fail("r", "mail", how=LOST)
    first = step_of("r", "mail")
    resolve("r", "rejected")
    assert "Did not happen" in desk.search("r") and "the word of ana" in desk.search("r")
    act("replay", "r", payload={"to": ANA})
    drain()
    provider_confirms(first)
    assert desk.found("r") == [("mail", "done"), ("mail", "done")]
    assert "Done, disputed" in desk.search("r")


def test_an_undo_in_doubt_is_neither_done_nor_undone(world, desk):
    world.fail("r", "charge", "mail", how=NO)
    world.script("refund", LOST)
    act("compensate", "r")
    drain()
    for said in desk.everywhere("r", "r"):
        assert "Done, undo in doubt" in said
    resolve("r", "accepted", result={})
    drain()
    charge = desk.effects("r")["charge"]
    assert (charge["state"], charge["stands"], charge["undo_word"]["name"]) == (
        "undone",
        False,
        "ana",
    )


def test_after_a_restore_a_step_that_had_not_started_is_not_known(world, desk):
    world.fail("r", "charge", how=NO)
    world.start("waiting", "mail")
    recovery.doubt_the_unfinished()
    assert desk.found("r") == [("charge", "not_known")]
    assert desk.found("waiting") == [("mail", "not_known")]


def test_a_guarded_runs_effects_rest_on_its_agents_word(desk, api):
    agent = Agent(api("agent"))
    agent.enter(input={"from": "Ana <Ana@Example.com>"})
    agent.do("read")
    agent.do("charge")
    agent.ask("mail", {"to": ANA})
    agent.go_silent()
    pass_the_time_limits()
    assert desk.found(ANA) == [("charge", "done"), ("mail", "in_doubt")]
    assert desk.effects("r")["charge"]["word"]["witness"] == "agent"
    resolve("r", "accepted", then="hold")
    for said in desk.everywhere("r", ANA):
        assert "the word of ana" in said


def test_a_reported_task_has_the_effects_that_it_names(desk, source):
    source.fails(subject="Cus_1", originalPayload={"order": {"email": "Ana@example.com"}})
    for q in ("cus_1", ANA, "t"):
        assert desk.found(q) == [("charge", "done")]
    for said in desk.everywhere("t", ANA):
        assert "charge Done" in said.replace(":", "")
    charge = desk.effects("t")["charge"]
    assert (charge["at_is_latest"], charge["word"]["name"]) == (True, "shop")


def test_a_task_that_did_not_say_what_it_completed_is_not_said_to_have_done_nothing(desk, source):
    source.fails(done=None, subject="cus_1")
    search, *others = desk.everywhere("t", "cus_1")
    assert "More may have happened" in search and "no effect" not in search.lower()
    assert all("Not known" in said for said in others)


def test_a_tasks_reports_name_one_charge_until_a_replay_repeats_it(desk, source):
    def charges():
        return [state for name, state in desk.found("cus_1") if name == "charge"]

    first = source.fails(subject="cus_1")
    act("replay", "t")
    drain()
    source.fails(subject="cus_1")
    assert charges() == ["done"]
    act("replay", "t", from_step="charge", plan_hash=plan_of("t", from_step="charge").hash)
    drain()
    source.fails(subject="cus_1")
    assert charges() == ["done", "done"]
    assert desk.effects(first.run.run_id)["charge"]["state"] == "done"


def test_what_a_source_undoes_is_undone_in_its_earlier_reports_too(desk, source):
    first = source.fails(done=["charge"], unknown=["mail"])
    resolve("t", "accepted")
    act("replay", "t")
    drain()
    source.fails(done=["charge", "mail"])
    act("compensate", "t")
    drain()
    effects = desk.effects(first.run.run_id)
    assert (effects["charge"]["state"], effects["mail"]["state"]) == ("undone", "undone")
    assert effects["mail"]["word"]["witness"] == "person"
    assert [name for name, _ in desk.found("t")].count("mail") == 1


def test_an_import_gives_the_account_that_was_exported(
    world, signed_in, api, tmp_path, clock, desk
):
    world.script("charge", LOST)
    steps = [
        {"step_id": "charge", "tool": "charge", "payload": {"customer": BEN}},
        {"step_id": "mail", "tool": "mail", "payload": {"to": ANA}},
        {"step_id": "next", "tool": "no_such_tool", "payload": {}},
    ]
    start_run("r", "shop", steps=steps)
    drain()
    resolve("r", "accepted", result={"id": "ch_1"})
    drain()
    mail = step_of("r", "mail")
    bounce = {"kind": EventKind.BOUNCED, "message": f"{ANA}: gone", "at": timezone.now()}
    deliveries.record(provider="mail", external_id="e", reference=mail.reference, **bounce)
    before = desk.effects("r")
    exported = run("export")
    move_to_an_empty_nixie(tmp_path)
    desk.api = api("viewer")
    assert desk.effects("r") == {name: before[name] for name in ("charge", "mail")}
    assert desk.found(ANA) == [("mail", "not_delivered")]
    assert desk.found(ANA, "rest") == [("charge", "done")]
    assert run("export") == exported


@pytest.mark.parametrize("given", [{"provider_message_id": "ch_1"}, {"result": {"id": "ch_1"}}])
def test_a_verdict_cannot_take_the_id_of_a_refunded_charge(world, given):
    world.script("charge", lambda: {"id": "ch_1"})
    world.fail("other", "charge", "mail", how=NO)
    act("compensate", "other")
    drain()
    world.fail("ours", "charge", how=LOST)
    with pytest.raises(Invalid, match="that of charge in other, which has been undone"):
        resolve("ours", "accepted", **given)
    assert step_of("ours", "charge").doubt
