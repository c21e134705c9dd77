import pytest

from deadletters.models import AuditEntry, Letter
from evidence import Rejected, start_run
from evidence.errors import Conflict, Invalid
from tests.servers import DROP, Reply
from tests.support import act, drain, letter_of, plan_of, resolve, status_of, step_of
from tests.world import LOST

REFUSED = Rejected("no")


def test_effects_are_undone_in_reverse_and_what_cannot_be_is_named(world):
    world.fail("r", "reserve", "mail", "charge", "pay", how=REFUSED)
    lines = [(line.step.step_id, line.treatment) for line in plan_of("r", "compensate").lines]
    assert lines == [("charge", "undoes"), ("mail", "stands"), ("reserve", "undoes")]
    act("compensate", "r")
    assert (status_of("r"), letter_of("r").status) == ("compensating", "compensating")
    drain()
    assert world.calls[-2:] == [("refund", "r:charge:undo"), ("release", "r:reserve:undo")]
    assert world.effects("refund") == [{"payload": {"for": "r"}, "result": {"id": "charge_3"}}]
    assert (status_of("r"), letter_of("r").status) == ("compensated", "compensated")
    assert [entry.detail["cannot_undo"] for entry in AuditEntry.objects.all()] == [["mail"]] * 2


def test_a_failed_compensation_returns_to_review_and_undoes_nothing_twice(world):
    world.fail("r", "reserve", "charge", "mail", how=REFUSED)
    world.script("release", Rejected("seat is locked"))
    act("compensate", "r")
    drain()
    letter = Letter.objects.get()
    assert (letter.status, letter.compensation_error) == (
        "pending_review",
        "release: seat is locked",
    )
    with pytest.raises(Conflict, match="charge was undone"):
        act("replay", "r")
    act("compensate", "r")
    drain()
    assert world.effects() == ["reserve", "charge", "refund", "release"]
    assert status_of("r") == "compensated"


def test_a_partly_undone_run_can_start_again_from_what_was_undone(world):
    world.fail("r", "reserve", "charge", "mail", how=REFUSED)
    world.script("release", REFUSED)
    act("compensate", "r")
    drain()
    act("replay", "r", from_step="charge", plan_hash=plan_of("r", from_step="charge").hash)
    drain()
    assert world.effects() == ["reserve", "charge", "refund", "charge", "mail"]
    assert status_of("r") == "succeeded"


def test_a_charge_in_doubt_is_resolved_held_and_refunded_without_going_on(world):
    world.script("charge", LOST)
    world.start("r", "charge", "mail")
    drain()
    with pytest.raises(Conflict, match="Settle that doubt"):
        act("compensate", "r")
    resolve("r", "accepted", result={"id": "ch_1"}, then="hold")
    drain()
    act("compensate", "r")
    drain()
    assert world.effects() == ["charge", "refund"]
    assert world.effects("refund")[0]["result"] == {"id": "ch_1"}


def test_a_refund_in_doubt_is_resolved_and_the_compensation_goes_on(world):
    world.fail("r", "reserve", "charge", "mail", how=REFUSED)
    world.script("refund", LOST)
    act("compensate", "r")
    drain()
    assert letter_of("r").doubt
    resolve("r", "accepted", result={})
    drain()
    assert world.effects() == ["reserve", "charge", "refund", "release"]
    assert step_of("r", "charge").undone_at and status_of("r") == "compensated"


def test_a_repeated_charge_is_refunded_as_often_as_it_was_made(world):
    world.fail("r", "charge", "mail", how=REFUSED)
    world.script("mail", REFUSED)
    act("replay", "r", from_step="charge", plan_hash=plan_of("r", from_step="charge").hash)
    drain()
    act("compensate", "r")
    drain()
    assert [undo["result"]["id"] for undo in world.effects("refund")] == ["charge_2", "charge_1"]


def test_there_must_be_something_to_undo(world):
    world.fail("r", "mail", "charge", how=REFUSED)
    with pytest.raises(Conflict, match="can be undone"):
        act("compensate", "r")


def test_a_slip_in_a_verdict_cannot_refund_a_stranger(db, configure, web_server):
    tool = f'kind = "http", url = "{web_server.url}"'
    configure(
        f'tools = {{ refund = {{ {tool} }}, charge = {{ {tool}, compensate_with = "refund" }} }}'
    )
    web_server.script(Reply(200, {"id": "ch_1"}), DROP)
    for name in ("other", "ours"):
        start_run(name, "shop", steps=[{"step_id": "charge", "tool": "charge", "payload": {}}])
        drain()
    with pytest.raises(Invalid, match="differs"):
        resolve("ours", "accepted", provider_message_id="ch_2", result={"id": "ch_1"})
    with pytest.raises(Invalid, match="that of charge in other"):
        resolve("ours", "accepted", result={"id": "ch_1"})
    resolve("ours", "accepted", provider_message_id="ch_2", then="hold")
    act("compensate", "ours"), drain()
    assert web_server.requests[-1].json["result"] == {"id": "ch_2"}
