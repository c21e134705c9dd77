"""The helper with which users test their workflows. None of these has a database."""

import os
import subprocess
import sys
from datetime import timedelta
from uuid import uuid4

import pytest

from evidence import Refused, Rejected, Retryable, Unknown, tool
from evidence.testing import Crash, Rehearsal
from tests.docs.blocks import blocks


def renewal(run, order):
    try:
        paid = run.step("charge", "charge", {"cents": order["cents"]}, raise_refusal=True)
    except Refused as refused:
        return refused.code
    run.step("mail", "mail", {"charge": paid["id"]})
    return "paid"


def rehearse(*charges, cents=500, **settings):
    rehearsal = Rehearsal(renewal, {"cents": cents}, tools={"charge": settings})
    return rehearsal.script("charge", *charges).script("mail", {}).run()


def test_retries_and_refusals_follow_the_outcome_table():
    assert rehearse(Retryable("down"), {"id": "ch_1"}).payloads("mail") == [{"charge": "ch_1"}]
    assert rehearse(Rejected("no", code="card_declined")).result == "card_declined"
    down = rehearse(Retryable("down"), max_attempts=2)
    assert (down.reason, len(down.calls)) == ("exhausted", 2)
    assert down.script("charge", {"id": "ch_2"}).replay().result == "paid"


@pytest.mark.parametrize("outcome", [Unknown("no reply"), Crash, RuntimeError("bug")])
def test_doubt_waits_for_a_verdict(outcome):
    rehearsal = rehearse(outcome)
    assert (rehearsal.status, rehearsal.reason) == ("dead", "unknown_outcome")
    with pytest.raises(AssertionError, match="Resolve it first"):
        rehearsal.replay()
    assert rehearsal.resolve("accepted", {"id": "ch_9"}).payloads("mail") == [{"charge": "ch_9"}]
    assert len(rehearsal.payloads("charge")) == 1

    again = rehearse(outcome, {"id": "ch_1"}).resolve("rejected")
    assert again.replay().result == "paid"


def test_a_keyed_call_is_sent_again_after_a_crash():
    rehearsal = rehearse(Crash, {"id": "ch_1"}, effect="idempotent")
    assert [call.key for call in rehearsal.calls[:2]] == ["rehearsal:charge"] * 2
    assert rehearsal.status == "succeeded"


def test_code_that_would_not_survive_a_restart_fails():
    rehearsal = Rehearsal(lambda run, _: run.step("mail", "mail", {"id": str(uuid4())}))
    assert rehearsal.script("mail", {}).run().reason == "workflow_changed"


def test_a_declared_tool_has_its_rules_and_is_never_called():
    @tool("charge", approve_if={"properties": {"cents": {"minimum": 1000}}}, approve_within=60)
    def charge(payload: dict[str, int]) -> dict:
        raise SystemExit

    assert rehearse({"id": "ch_1"}, cents="many").result == "schema"
    assert rehearse({"id": "ch_1"}, cents=5000).approve().result == "paid"
    assert rehearse({"id": "ch_1"}, cents=5000).decline().result == "declined"
    assert rehearse({"id": "ch_1"}, cents=5000).pass_time(61).result == "approval_expired"
    with pytest.raises(AssertionError, match="has no script"):
        Rehearsal(renewal, {"cents": 1}).run()


def test_time_and_signals_are_the_tests_to_give():
    def reminder(run, _):
        run.sleep("nap", timedelta(days=1))
        return [run.wait_for(name, "reply", timeout=timedelta(days=1)) for name in "ab"]

    rehearsal = Rehearsal(reminder).run().signal("reply", "early")
    assert rehearsal.pass_time(timedelta(hours=47)).status == "waiting"
    assert rehearsal.pass_time(timedelta(hours=1)).result == ["early", None]


def test_the_manuals_example_passes_in_a_bare_folder(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "\n".join(blocks("docs/guides/agents/testing.md", "python"))
    )
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment = kept | {"HOME": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_wait_of_no_time_is_over_at_once():
    assert Rehearsal(lambda run, _: run.wait_for("w", "reply", 0)).run().status == "succeeded"


def test_a_yes_and_a_kept_step_outlast_a_replay():
    def tidy(run, _):
        try:
            run.step("charge", "charge", {}, raise_refusal=True)
        except Refused:
            run.step("sorry", "mail", {})
            raise

    rehearsal = Rehearsal(tidy, tools={"charge": {"approve": True}})
    rehearsal.script("charge", Rejected("no")).script("mail", {}).run().approve().replay()
    assert rehearsal.reason == "rejected"
    assert [call.tool for call in rehearsal.calls] == ["charge", "mail", "charge"]
