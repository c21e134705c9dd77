"""What a guard does with exceptions, stops, edits and bad input, against the real server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest
from nixie_client import Client, NixieError, Stopped, adapting, carry, effect

from deadletters.spending import runs
from evidence.models import Attempt, Run, Step
from tests.client.guard.conftest import open_letter, steps_of
from tests.client.guard.shop import TICKET, CardDeclined, charge, ledger, mail, support, write
from tests.servers import Reply, closed_port
from tests.support import act, plan_of, resolve, status_of, until


@effect("pay", not_applied=(CardDeclined,))
def pay(day: date, connection=None) -> str:
    write(f"pay {day!r}")
    if day.year < 2030:
        raise CardDeclined("expired", retry_in=3)
    return "paid"


@effect("flaky")
def flaky():
    write("flaky")
    raise TimeoutError("no answer")


def test_a_message_that_is_delivered_twice_is_harmless(nixie, run_id):
    charges = []
    for _delivery in range(2):
        with nixie.guard(run_id, "support", input=TICKET, subject="ana@example.com"):
            charges += [
                charge("ana", Decimal("5.00")),
                charge(amount=Decimal("5.00"), customer="ana"),
            ]
    assert ledger() == ["charge 5.00"] * 2
    assert charges[:2] == charges[2:] and charges[0] != charges[1]
    with pytest.raises(Stopped, match="starts nothing new"), nixie.guard(run_id, "support"):
        mail("New")


def test_a_refusal_that_the_code_went_on_from_is_met_again(nixie, run_id):
    seen = []
    for _time in range(3):
        with nixie.guard(run_id, "support") as run:
            with pytest.raises(CardDeclined) as declined:
                pay(date(2020, 1, 1))
            seen.append((str(declined.value), declined.value.retry_in))
            mail("Your card was declined")
            run.pause()
    assert seen == [("Declined: expired", 3)] * 3
    assert len(ledger()) == 2
    assert status_of(run_id) == "running"


def test_a_refusal_that_stopped_the_run_is_called_again_and_can_be_edited(nixie, run_id):
    connections = []

    @effect("book", not_applied=(CardDeclined,), injected=["connection"])
    def book(connection, day: date) -> date:
        connections.append(connection)
        pay.__wrapped__(day)
        return day

    def workflow():
        write(book(threading.Lock, date(2020, 1, 1)))

    with pytest.raises(CardDeclined), nixie.guard(run_id, "booking"):
        workflow()
    assert open_letter(run_id).reason == "workflow_error"
    with pytest.raises(Stopped), nixie.guard(run_id, "booking"):
        pytest.fail("a dead run was entered")
    for payload in (None, {"day": "tomorrow"}, {"day": "2031-01-01"}):
        assert status_of(run_id) == "dead"
        act("replay", run_id, payload=payload, plan_hash=plan_of(run_id, payload=payload).hash)
        nixie.resume(run_id, {"booking": workflow})
    assert ledger() == [
        "pay datetime.date(2020, 1, 1)",
        "pay datetime.date(2020, 1, 1)",
        "pay datetime.date(2031, 1, 1)",
        "2031-01-01",
    ]
    assert connections == [threading.Lock] * 3
    assert status_of(run_id) == "succeeded"


def test_doubt_stops_the_run_even_if_the_stop_is_swallowed(nixie, run_id):
    with pytest.raises(Stopped), nixie.guard(run_id, "support"):
        for _retry in range(3):
            with pytest.raises(Stopped):
                flaky()
        with pytest.raises(Stopped):
            mail("It failed")
    letter = open_letter(run_id)
    assert (letter.reason, letter.error_code) == ("unknown_outcome", "TimeoutError")
    resolve(run_id, "accepted", result={"from": "the operator"})
    with nixie.guard(run_id, "support"):
        assert flaky() == {"from": "the operator"}
    assert ledger() == ["flaky"]


def test_a_read_that_fails_is_the_same_step_when_it_is_tried_again(nixie, run_id):
    answers = [ConnectionError(), ConnectionError(), 7]

    @effect("balance", effect="none")
    def balance() -> int:
        if isinstance(answers[0], Exception):
            raise answers.pop(0)
        return answers.pop(0)

    with nixie.guard(run_id, "support"):
        for _try in range(2):
            with pytest.raises(ConnectionError):
                balance()
        assert balance() == 7
    assert Step.objects.get(run__run_id=run_id).attempts == 3


def test_siblings_in_threads_finish_and_record_before_the_guard_is_left(nixie, run_id):
    has_begun = threading.Event()

    @effect("slow")
    def slow():
        has_begun.set()
        until(lambda: not run.may_call)
        return "done"

    with ThreadPoolExecutor() as pool:
        with pytest.raises(Stopped), nixie.guard(run_id, "support") as run:
            pool.submit(carry(slow))
            has_begun.wait()
            flaky()
        assert steps_of(run_id) == [("slow", "accepted"), ("flaky", "unknown")]


def test_async_calls_run_side_by_side_and_a_cancelled_one_is_doubt(nixie, run_id):
    begun = []

    @effect("hang")
    async def hang(number: int) -> int:
        begun.append(number)
        await asyncio.Event().wait()

    async def main():
        async with nixie.guard(run_id, "support"):
            calls = asyncio.gather(hang(1), hang(2))
            while len(begun) < 2:
                await asyncio.sleep(0.01)
            calls.cancel()
            with pytest.raises(asyncio.CancelledError):
                await calls

    with pytest.raises(Stopped):
        asyncio.run(main())
    assert open_letter(run_id).doubt
    assert steps_of(run_id) == [("hang", "unknown")] * 2


def test_a_call_that_is_cancelled_while_nixie_answers_is_taken_back(wired, wire, run_id):
    is_asked = threading.Event()
    is_cancelled = threading.Event()
    wire.before_answer["calls"] = lambda: (is_asked.set(), is_cancelled.wait())

    @effect("note")
    async def note():
        write("note")

    async def main():
        async with wired.guard(run_id, "support"):
            call = asyncio.create_task(note())
            while not is_asked.is_set():  # the loop turns while the request waits
                await asyncio.sleep(0.01)
            call.cancel()
            await asyncio.wait([call])
            is_cancelled.set()

    asyncio.run(main())
    assert ledger() == []
    assert Attempt.objects.get(step__run__run_id=run_id).outcome == "retryable"
    assert status_of(run_id) == "succeeded"


def test_ctrl_c_between_calls_is_like_a_crash(nixie, run_id):
    with pytest.raises(KeyboardInterrupt), nixie.guard(run_id, "support", input=TICKET):
        charge("ana", Decimal("5.00"))
        raise KeyboardInterrupt
    assert nixie.resume(run_id, {"support": support}) == 1
    assert ledger() == ["charge 5.00", "mail"]


def test_a_result_that_cannot_be_stored_stops_only_a_run_that_needs_it(nixie, run_id):
    lock = threading.Lock()
    open_lock = effect("open_lock")(lambda: lock)
    with nixie.guard(run_id, "support") as run:
        assert open_lock() is lock
        run.pause()
    assert steps_of(run_id) == [("open_lock", "accepted")]
    with pytest.raises(Stopped), nixie.guard(run_id, "support"):
        open_lock()
    assert open_letter(run_id).error_code == "result_not_kept"


def test_the_agents_own_secrets_stay_out_of_errors_and_turns(nixie, run_id, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "plain-words-nobody-would-guess")
    with pytest.raises(RuntimeError), nixie.guard(run_id, "support"):
        with adapting.Turn("question", model="small") as turn:
            turn.finish("It is plain-words-nobody-would-guess", input_tokens=3)
        raise RuntimeError("plain-words-nobody-" + "would-guess is wrong\x00")
    letter = open_letter(run_id)
    assert letter.error_message.startswith("[masked] is wrong")
    assert "plain-words-nobody-would-guess" not in letter.traceback
    step = Step.objects.get(run__run_id=run_id)
    assert step.result == "It is [masked]"
    assert step.evidence.get().detail == {"model": "small", "input_tokens": 3}


def test_a_turn_that_was_refused_at_the_door_costs_nothing(nixie, run_id):
    class Busy(Exception):
        status_code = 429

    with nixie.guard(run_id, "support"):
        for error in (Busy, TimeoutError):
            with pytest.raises(error), adapting.Turn(error.__name__, model="small"):
                raise error
    spent = runs.of(Step.objects.filter(run__run_id=run_id).first().run).total
    assert (spent.calls, spent.no_usage) == (2, 1)


def test_a_changed_payload_in_the_same_tool_call_diverges(nixie, run_id):
    with nixie.guard(run_id, "support") as run:
        with adapting.tool_call("turn/call_0"):
            mail("One")
        run.pause()
    with nixie.guard(run_id, "support") as run:
        adapting.meet(["turn/call_0"])
        with adapting.tool_call("next/call_0"):
            mail("Two")
        run.pause()
    with pytest.raises(Stopped), nixie.guard(run_id, "support"), adapting.tool_call("turn/call_0"):
        mail("One, in other words")
    assert open_letter(run_id).reason == "diverged"
    assert ledger() == ["mail"] * 2


def test_effects_inside_a_stored_one_count_as_met(nixie, run_id):
    outer = effect("outer")(lambda: mail("Hello"))
    with nixie.guard(run_id, "support") as run:
        outer()
        run.pause()
    with nixie.guard(run_id, "support"):
        outer()
        mail("Hello")
    assert ledger() == ["mail"] * 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (lambda url: {"token": "wrong"}, "401"),
        (lambda url: {"url": f"http://{closed_port()}"}, "did not answer"),
        (lambda url: {"url": f"{url}/elsewhere"}, "address"),
    ],
)
def test_a_wrong_token_or_address_fails_at_the_guard(stack, run_id, settings, words):
    nixie = Client(**settings(stack.url), tries=1)
    with pytest.raises(NixieError, match=words), nixie.guard(run_id, "support"):
        pytest.fail("the block was entered")


def test_a_guard_makes_no_connection_or_file_for_each_call(wired, wire, run_id, tmp_path):
    with wired.guard(run_id, "support"):
        for number in range(20):
            mail(str(number))
    assert wire.connections <= 3  # heartbeats may have their own
    assert not (tmp_path / "spool").exists()


def test_code_that_uses_client_step_is_resumed_inside_a_guard(nixie, provider, run_id):
    odd_id = "functions.search:0" + "x" * 68
    receipts = []

    def agent_code():
        nixie.start_run(run_id, "support", open=True)
        receipts.append(nixie.step(run_id, odd_id, "post", {"n": 1}))
        nixie.step(run_id, "second", "post", {"n": 2})
        nixie.close_run(run_id)

    provider.requests.clear()
    provider.script(Reply(200, {"id": "first"}), Reply(422))
    with pytest.raises(Stopped):
        agent_code()
    with pytest.raises(Stopped):
        nixie.step(run_id, "third", "post", {})
    act("replay", run_id)
    assert nixie.resume(run_id, {"support": agent_code}) == 1
    until(lambda: status_of(run_id) == "succeeded")
    assert [request.json["n"] for request in provider.requests] == [1, 2, 2]
    outside, inside = receipts
    assert inside.items() <= outside.items() and inside["provider_message_id"] == "first"


def test_client_step_under_a_new_id_diverges_inside_a_guard(nixie, provider, run_id):
    provider.requests.clear()
    with nixie.guard(run_id, "support") as run:
        nixie.step(run_id, "call_a", "post", {"words": "Sorry"})
        run.pause()
    with pytest.raises(Stopped), nixie.guard(run_id, "support"):
        nixie.step(run_id, "call_b", "post", {"words": "Apologies"})
    assert open_letter(run_id).reason == "diverged"
    assert len(provider.requests) == 1
    assert Run.objects.get(run_id=run_id).steps.count() == 1
