"""Agents that are killed, frozen, forked or cut off."""

import os
import signal
import threading
import time
from decimal import Decimal

import pytest
from nixie_client import Client, NixieError, NotGuarded, Stopped, effect

from evidence.models import Attempt, Run, Step
from tests.client.guard.conftest import LEASE, decide, lapse, open_letter, steps_of
from tests.client.guard.shop import TICKET, charge, ledger, mail, support, write
from tests.support import act, resolve, status_of, until

WORKFLOWS = {"support": support}
ONCE_EACH = ["charge 5.00", "mail"]


def killed(agent, run_id, moment, **variables):
    assert agent(run_id, DIE_AT=moment, **variables).wait() == -signal.SIGKILL
    lapse(run_id)


@pytest.mark.parametrize("moment", ["before the call", "after the receipt", "after the mail"])
def test_a_kill_without_doubt_needs_no_person(agent, nixie, run_id, moment):
    killed(agent, run_id, moment)
    assert nixie.resume(run_id, WORKFLOWS) == 1
    assert status_of(run_id) == "succeeded"
    assert ledger() == ONCE_EACH
    assert nixie.resume(run_id, WORKFLOWS) == 0


def test_a_kill_after_the_effect_is_a_letter_and_one_verdict_ends_it(agent, run_id):
    assert agent(run_id, DIE_AT="after the effect").wait() == -signal.SIGKILL
    server = agent()
    assert open_letter(run_id).reason == "unknown_outcome"  # by the lease alone
    assert agent(run_id).wait() == 1
    resolve(run_id, "accepted")
    until(lambda: status_of(run_id) == "succeeded")
    assert ledger() == ONCE_EACH
    server.terminate()
    assert server.wait() == 0


def test_a_second_kill_without_progress_is_a_letter(agent, nixie, run_id):
    killed(agent, run_id, "before the call")
    killed(agent, run_id, "before the call")
    assert open_letter(run_id).reason == "crashed"
    act("replay", run_id)
    nixie.resume(run_id, WORKFLOWS)
    assert ledger() == ONCE_EACH


@pytest.mark.parametrize(("verdict", "mails"), [("same", 1), ("new", 2)])
def test_a_reworded_mail_waits_for_a_person(agent, nixie, run_id, monkeypatch, verdict, mails):
    killed(agent, run_id, "after the mail", WORDS="We are sorry")
    monkeypatch.setenv("WORDS", "Our apologies")
    nixie.resume(run_id, WORKFLOWS)
    assert open_letter(run_id).reason == "diverged"
    decide(run_id, verdict)
    monkeypatch.setenv("WORDS", "Forgive us")
    nixie.resume(run_id, WORKFLOWS)
    assert status_of(run_id) == "succeeded"
    assert ledger().count("mail") == mails


def test_a_frozen_agent_that_wakes_starts_nothing(agent, nixie, wire, run_id):
    wire.before_answer["calls"] = lambda: frozen.send_signal(signal.SIGSTOP)
    frozen = agent(run_id, NIXIE_URL=wire.url, TIMEOUT="2")
    until(lambda: steps_of(run_id))
    lapse(run_id)
    assert open_letter(run_id).doubt
    time.sleep(2)
    frozen.send_signal(signal.SIGCONT)
    assert frozen.wait() == 1
    assert ledger() == []
    assert not Step.objects.get(run__run_id=run_id).doubt  # its receipt said so


def test_an_answer_that_comes_too_late_is_asked_for_again(wired, wire, run_id):
    quick = effect("quick", timeout=1.5)(lambda: write("quick"))
    wire.before_answer["calls"] = lambda: time.sleep(1.6)
    with wired.guard(run_id, "support"):
        quick()
    attempts = Attempt.objects.filter(step__run__run_id=run_id)
    assert [attempt.outcome for attempt in attempts] == ["retryable", "accepted"]
    assert ledger() == ["quick"]


@pytest.mark.parametrize("arrives", [False, True])
def test_no_effect_runs_while_nixie_cannot_be_reached(wired, wire, spooled, run_id, arrives):
    with pytest.raises(Stopped), wired.guard(run_id, "support"):
        mail("First")
        wire.cut_at("calls", arrives=arrives)
        with pytest.raises(Stopped, match="charge was not called"):
            charge("ana", Decimal(5))
        with pytest.raises(Stopped):
            mail("After the stop")
    assert len(spooled()) == 2  # the attempt is taken back, and the run is left
    wire.mend()
    with pytest.raises(Stopped), wired.guard(run_id, "support"):
        mail("First")
        mail("Second")
        wire.cut_at("calls", arrives=arrives)
        charge("ana", Decimal(5))
    assert ledger() == ["mail", "mail"]
    wire.mend()
    with wired.guard(run_id, "support"):
        mail("First")
        mail("Second")
        charge("ana", Decimal(5))
    assert ledger() == ["mail", "mail", "charge 5"]
    assert not spooled()


def test_a_spooled_receipt_outlives_its_process_and_ends_the_doubt(
    agent, nixie, wire, spooled, run_id
):
    wire.cut_at("receipts")
    killed(agent, run_id, "after the receipt", NIXIE_URL=wire.url)
    assert open_letter(run_id).doubt
    assert len(spooled()) == 1
    server = agent()  # at another address, with the same token
    until(lambda: steps_of(run_id)[0] == ("charge", "accepted"))
    if status_of(run_id) == "dead":
        act("replay", run_id)
    until(lambda: status_of(run_id) == "succeeded")
    assert ledger() == ONCE_EACH
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0


def test_a_short_outage_costs_nothing(wired, wire, spooled, run_id):
    with wired.guard(run_id, "support"):
        wire.cut_at("receipts")
        assert charge("ana", Decimal(5)).amount == 5
        wire.mend()
        effect("unplug")(lambda: wire.cut_at("receipts", arrives=True))()
    assert len(spooled()) == 2
    wire.mend()
    until(lambda: not spooled())
    assert status_of(run_id) == "succeeded"
    assert steps_of(run_id) == [("charge", "accepted"), ("unplug", "accepted")]


def test_heartbeats_keep_a_slow_call_and_a_second_process_is_refused(nixie, run_id):
    refusals = []

    def enter():
        with pytest.raises(NixieError, match="Another process holds") as refusal:
            Client().guard(run_id, "support").hold()
        refusals.append(refusal.value.code)

    @effect("slow")
    def slow():
        second = threading.Thread(target=enter)
        second.start()
        second.join()

    started = time.monotonic()
    with nixie.guard(run_id, "support"):
        slow()
    assert time.monotonic() - started > LEASE
    assert refusals == ["held"]
    assert status_of(run_id) == "succeeded"


def test_a_call_past_its_timeout_is_doubt_until_it_returns(nixie, run_id):
    @effect("hangs", timeout=1)
    def hangs():
        assert open_letter(run_id).error_code == "timeout"
        until(lambda: run.stopped)  # a heartbeat has found the hold gone
        return "late"

    with pytest.raises(Stopped), nixie.guard(run_id, "support") as run:
        assert hangs() == "late"
        mail("After the stop")
    assert steps_of(run_id) == [("hangs", "accepted")]


def test_a_restart_waits_for_the_lease_of_the_dead(agent, nixie, run_id):
    agent(run_id, DIE_AT="after the receipt").wait()
    with nixie.guard(run_id, "support", input=TICKET):
        support(TICKET)
    assert ledger() == ONCE_EACH


def test_a_holder_that_was_replaced_starts_nothing(wired, wire, nixie, run_id):
    with pytest.raises(Stopped), wired.guard(run_id, "support", input=TICKET):
        wire.cut()
        lapse(run_id)
        nixie.resume(run_id, WORKFLOWS)
        wire.mend()
        mail("From the old holder")
    assert ledger() == ONCE_EACH


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_another_agent(nixie, run_id):
    def child():
        with pytest.raises(NotGuarded):
            mail("Outside its parent's guard")
        with nixie.guard(f"{run_id}-child", "support"):
            mail("From the child")
            assert "nixie-heartbeat" in [thread.name for thread in threading.enumerate()]

    with nixie.guard(run_id, "support"):
        mail("Before")
        if (pid := os.fork()) == 0:
            try:
                child()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        mail("After")
    assert Run.objects.get(run_id=f"{run_id}-child").holder.endswith(f":{pid}")
    assert status_of(run_id) == status_of(f"{run_id}-child") == "succeeded"
