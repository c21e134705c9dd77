"""`serve` and `resume`: runs, undos and look-ups."""

import asyncio
import contextlib
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from nixie_client import Client, NixieError, Stopped, current_run, effect

from evidence.guard import agents
from evidence.models import Event, Run, Step
from evidence.reconciliation import lookups
from tests.client.guard.conftest import (
    compensate,
    failed_after,
    interrupted,
    open_letter,
    serving,
    steps_of,
)
from tests.client.guard.shop import TICKET, charge, ledger, support, write
from tests.support import act, letter_of, status_of, until


def test_runs_are_served_side_by_side_up_to_the_bound(nixie, run_id):
    inside = []
    may_end = threading.Event()

    def slow(_input):
        inside.append(current_run().run_id)
        may_end.wait()

    ours = Run.objects.filter(workflow=run_id)
    for number in range(3):
        interrupted(nixie, f"{run_id}-{number}", workflow=run_id)
    with serving(nixie, {run_id: slow}, concurrency=2):
        until(lambda: len(inside) == 2)
        assert ours.filter(wanted_since__isnull=False, offered_until=None).count() == 1
        may_end.set()
        until(lambda: len(inside) == 3)
    assert ours.filter(status="succeeded").count() == 3  # stopping waited for the last


def test_an_async_app_serves_on_its_own_loop_with_typed_input(nixie, run_id):
    @dataclass
    class Order:
        day: date

    @effect("ship")
    async def ship(day: date):
        write(repr(day))

    async def main():
        loops = asyncio.Queue()

        async def shipping(order: Order):
            async with nixie.guard(run_id, run_id, input=order):  # as the app's own entry does
                await ship(order.day)
            loops.put_nowait(asyncio.get_running_loop())

        server = asyncio.create_task(nixie.aserve({run_id: shipping}))
        assert await asyncio.wait_for(loops.get(), 30) is asyncio.get_running_loop()
        server.cancel()
        await asyncio.wait([server])

    interrupted(nixie, run_id, workflow=run_id, input=Order(date(2030, 1, 2)))
    asyncio.run(main())
    assert ledger() == ["datetime.date(2030, 1, 2)"]
    assert status_of(run_id) == "succeeded"
    until(lambda: not agents.presence(run_id).serving, seconds=15)  # before its wait would end


def test_serving_outlasts_two_outages_and_a_workflow_that_fails(wired, wire, nixie, run_id):
    tries = []

    async def fails_once(ticket):
        tries.append(ticket)
        if len(tries) == 1:
            raise RuntimeError("not yet")

    wire.cut()
    interrupted(nixie, run_id)
    with serving(wired, {"support": lambda ticket: fails_once(ticket)}):
        wire.mend()
        assert open_letter(run_id).error_message == "not yet"
        wire.cut()
        act("replay", run_id)
        wire.mend()
        until(lambda: status_of(run_id) == "succeeded")
    assert tries == [TICKET] * 2


def test_an_exception_in_the_apps_own_guard_is_a_letter_even_if_it_is_caught(nixie, run_id):
    def handler(ticket):
        with contextlib.suppress(RuntimeError), nixie.guard(run_id, "support", input=ticket):
            raise RuntimeError("logged and forgotten")

    interrupted(nixie, run_id)
    nixie.resume(run_id, {"support": handler})
    assert open_letter(run_id).error_message == "logged and forgotten"


def test_serving_with_a_wrong_token_fails_at_once():
    with pytest.raises(NixieError, match="401"):
        Client(token="wrong").serve({"support": support})


def test_undos_are_made_in_the_agents_process_last_first(nixie, run_id):
    failed_after(nixie, run_id, lambda: [charge("ana", Decimal(1)), charge("ben", Decimal(2))])
    compensate(run_id)
    with serving(nixie, {"support": support}):
        until(lambda: status_of(run_id) == "compensated")
    assert ledger()[2:] == ["refund Decimal('2') to ben", "refund Decimal('1') to ana"]


def test_an_undo_that_is_missing_or_fails_reopens_the_letter(nixie, run_id):
    reserve = effect("reserve", compensate_with=f"release-{run_id}")(lambda seat: {"seat": seat})
    failed_after(nixie, run_id, lambda: reserve(14))
    compensate(run_id)
    nixie.resume(run_id, {"support": support})
    until(lambda: letter_of(run_id).status == "pending_review")
    refusals = [KeyError("locked")]

    @effect(f"release-{run_id}", not_applied=KeyError)
    async def release(asked, answered):
        if refusals:
            raise refusals.pop()
        write(f"release {asked} {answered}")

    for status in ("dead", "compensated"):
        compensate(run_id)
        nixie.resume(run_id, {"support": support})
        until(lambda status=status: status_of(run_id) == status)
    assert ledger() == ["release {'seat': 14} {'seat': 14}"]


def test_a_look_up_that_finds_the_call_ends_the_doubt(nixie, run_id):
    findings = [OSError("down"), None, {"id": "tr_1"}]
    asked = []

    def find(payload, call):
        asked.append((payload, call.key))
        finding = findings.pop(0)
        if isinstance(finding, Exception):
            raise finding
        return finding

    @effect("transfer", lookup=find)
    def transfer(cents: int) -> dict:
        write("transfer")
        raise TimeoutError

    with pytest.raises(Stopped), nixie.guard(run_id, "transfers"):
        transfer(5)
    step = Step.objects.get(run__run_id=run_id)
    for _time in range(3):
        assert steps_of(run_id) == [("transfer", "unknown")]
        lookups.ask_provider(step)
        nixie.resume(run_id, {"transfers": lambda: write(transfer(5))})
    assert asked == [({"cents": 5}, step.idempotency_key)] * 3
    assert steps_of(run_id) == [("transfer", "accepted")]
    assert Event.objects.filter(step=step).count() == 2  # a miss is kept once
    if status_of(run_id) == "dead":
        act("replay", run_id)
        nixie.resume(run_id, {"transfers": lambda: write(transfer(5))})
    assert ledger() == ["transfer", "{'id': 'tr_1'}"]
