"""Effects, their ids and their values, with the stand-in that needs no server."""

import asyncio
import enum
import inspect
import io
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import UUID

import nixie_client
import pytest
from nixie_client import (
    NixieError,
    NotGuarded,
    Stopped,
    Unstorable,
    adapting,
    carry,
    current_call,
    current_run,
    effect,
    testing,
)
from nixie_client.ids import valid_id
from pydantic import BaseModel, Field, SecretStr


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel, strict=True):
    unit_price: Decimal = Field(alias="unitPrice")
    at: datetime


@dataclass
class Invoice:
    id: UUID
    day: date
    lines: list[Line]
    tags: set[str]
    colour: Colour
    by_year: dict[int, tuple[int, str]]


INVOICE = Invoice(
    id=UUID(int=1),
    day=date(2030, 1, 2),
    lines=[Line(unitPrice=Decimal("1.10"), at=datetime(2030, 1, 2, tzinfo=timezone.utc))],
    tags={"a", "b"},
    colour=Colour.RED,
    by_year={2030: (2**70, "x")},
)


class Declined(Exception):
    def __init__(self, response, *, code):
        super().__init__()
        self.response = response
        self.code = code

    def __str__(self):
        return f"{self.code} from {self.response.name}"


class Expired(KeyError):
    pass


@effect("echo")
def echo(value=None, *more, **named):
    """Gives its first argument back."""
    return value


def twice(work):
    """What `work` gives in a run, and when that run is entered again."""
    nixie = testing.Client()
    outcomes = []
    for _time in range(2):
        with nixie.guard("run", "test"):
            outcomes.append(work())
    return outcomes


def test_frameworks_see_the_function_as_it_was():
    async def original(a: int, *, b: str = "x") -> dict:
        """Words for a model."""

    guarded = effect("original")(original)
    assert inspect.signature(guarded) == inspect.signature(original)
    assert (guarded.__name__, guarded.__doc__) == ("original", "Words for a model.")
    assert inspect.iscoroutinefunction(guarded)


def test_a_result_has_its_annotated_type_both_times():
    calls = []

    @effect("invoice")
    def invoice() -> "Invoice":
        calls.append(current_call().key)
        return INVOICE

    assert twice(invoice) == [INVOICE, INVOICE]
    assert len(calls) == 1
    assert twice(lambda: echo((Decimal(1), 2))) == [["1", 2]] * 2


def test_a_step_id_is_the_same_in_every_process_and_for_any_order():
    script = """if True:
        from nixie_client import effect, testing
        with testing.guard() as run:
            effect("echo")(lambda value, **named: 0)({"a": set("abcdefg"), "b": 1}, x=1, y=2)
        print(testing.steps(run)[0].step_id)
    """
    package_root = os.path.dirname(nixie_client.__path__[0])
    env = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": package_root}
    elsewhere = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    with testing.guard() as run:
        for _occurrence in range(2):
            echo(y=2, x=1, value={"b": 1, "a": set("gfedcba")})
    first, second = testing.steps(run)
    assert first.step_id == elsewhere.strip() != second.step_id


@pytest.mark.parametrize("text", ["functions.search:0", "x" * 86, "_a", "ü", "a\n", "\ud800"])
def test_an_id_that_nixie_would_refuse_gets_one_of_its_own(text):
    made = valid_id(text)
    assert valid_id(made) == made != valid_id(text + "?")
    assert made.isascii() and len(made) <= 64


def test_an_explicit_id_names_an_effect_or_any_function():
    async def later(number):
        return number

    async def main():
        async with testing.guard() as run:
            assert run.step("first", echo, 1) == 1
            assert await run.step("second", later, number=2) == 2
            assert run.step("first", echo, 1) == 1
            echo(1)
        return testing.steps(run)

    first, second, unnamed = asyncio.run(main())
    assert (first.step_id, first.tool) == ("first", "echo")
    assert (second.step_id, second.tool) == ("second", "later")
    assert unnamed.step_id.startswith("echo-")


def test_injected_arguments_are_no_part_of_the_payload():
    context = type("RunContext", (), {"__module__": "pydantic_ai._run_context"})

    class Shop:
        @effect("sell", injected=["db"])
        def sell(self, ctx, db, item, count=1, clock=print, key=None):
            return item

    with testing.guard() as run:
        Shop().sell(context(), io.StringIO(), "tea", key=SecretStr("hunter2"))
    assert testing.steps(run)[0].payload == {"item": "tea", "count": 1, "key": "**********"}


def endless():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        object,
        endless,
        lambda: float("nan"),
        lambda: {"deep": iter([1])},
        lambda: b"\xff",
        lambda: "a\x00",
        lambda: "x" * 2**21,
    ],
)
def test_an_argument_that_cannot_be_stored_is_named_before_the_call(make):
    with testing.guard() as run, pytest.raises(Unstorable, match="'attachment'"):
        echo(attachment=make())
    assert testing.steps(run) == []


@pytest.mark.parametrize(
    "error",
    [
        Declined(threading.current_thread(), code="do_not_honor"),
        Expired("card"),
        FileNotFoundError(2, "No such file", "a.txt"),
    ],
)
def test_a_refusal_is_raised_again_as_it_was(error):
    @effect("refuse", not_applied=(Declined, LookupError, OSError))
    def refuse():
        raise error

    def catch():
        with pytest.raises(type(error)) as caught:
            refuse()
        return caught.value

    first, second = twice(catch)
    assert first is error and second is not error
    assert str(second) == str(error)
    for name in ("code", "errno"):
        assert getattr(second, name, None) == getattr(error, name, None)


def test_a_stored_refusal_cannot_name_a_class_that_was_not_declared():
    @effect("refuse", not_applied=Expired)
    def refuse():
        raise Expired

    nixie = testing.Client()
    with nixie.guard("run", "test") as run, pytest.raises(Expired):
        refuse()
    testing.steps(run)[0].receipt["refusal"]["classes"] = [["builtins", "SystemExit"]]
    with nixie.guard("run", "test"), pytest.raises(nixie_client.Refused):
        refuse()


@pytest.mark.parametrize("error", [ConnectionRefusedError(), KeyboardInterrupt()])
def test_any_other_exception_is_doubt(error):
    @effect("fail")
    def fail():
        raise error

    with pytest.raises(Stopped), testing.guard() as run:
        with pytest.raises(Stopped if isinstance(error, Exception) else KeyboardInterrupt):
            fail()
        echo()
    assert [step.status for step in testing.steps(run)] == ["unknown"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_stop_waits_for_siblings_that_a_framework_would_cancel(is_nested):
    begun = []

    @effect("slow")
    async def slow():
        begun.append("slow")
        while current_run().may_call:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)

    @effect("fail")
    async def fail():
        begun.append("fail")
        while len(begun) < 3:
            await asyncio.sleep(0.01)
        raise TimeoutError

    @effect("outer")
    async def outer():
        await fail()

    async def main():
        with pytest.raises(Stopped):
            async with testing.guard() as run:
                failing = outer if is_nested else fail
                calls = [asyncio.create_task(call()) for call in (slow, failing, failing)]
                await asyncio.wait(calls, return_when=asyncio.FIRST_EXCEPTION)
                for call in calls:
                    call.cancel()
                await asyncio.gather(*calls, return_exceptions=True)
        return [step.status for step in testing.steps(run) if step.tool == "slow"]

    assert asyncio.run(asyncio.wait_for(main(), 30)) == ["accepted"]


def test_an_effect_never_runs_outside_a_guard():
    with pytest.raises(NotGuarded):
        echo()
    with ThreadPoolExecutor() as pool, testing.guard() as run:
        with pytest.raises(NotGuarded, match="carry"):
            pool.submit(echo).result()
        carried = carry(echo)
        assert list(pool.map(carried, [1, 1, 2])) == [1, 1, 2]
        assert current_run() is run
    assert len(testing.steps(run)) == 3
    with pytest.raises(Stopped, match="has been left"):
        carried(3)


def test_what_cannot_be_an_effect_is_refused_where_it_is_declared():
    def generator():
        yield

    async def stream():
        yield

    for declare in (
        lambda: effect("a")(generator),
        lambda: effect("a")(stream),
        lambda: effect(print),
        lambda: effect("a", not_applied=("Declined",))(echo),
        lambda: effect("a", injected=["typo"])(lambda db: None),
        lambda: effect("a", effect="twice")(echo),
        lambda: effect("a", timeout=0)(echo),
        lambda: effect("a", lookup="find")(echo),
    ):
        with pytest.raises((TypeError, ValueError)):
            declare()


@pytest.mark.parametrize("run_id", [81, UUID(int=1), "", "a/b", "ana@example.com", "x" * 129])
def test_a_bad_run_id_is_refused_with_the_rule(run_id):
    with pytest.raises(NixieError, match="is no run id"), testing.guard(run_id):
        pytest.fail("the block was entered")


def test_a_built_in_function_can_be_a_step():
    with testing.guard() as run:
        assert run.step("now", time.time) == run.step("now", time.time)


def test_an_adapter_says_what_pauses_and_how_to_stop():
    class Interrupt(Exception):
        pass

    class Halt(Stopped):
        pass

    framework = adapting.Framework(pauses=(Interrupt,), stopped=Halt)
    errors = [Interrupt(), TimeoutError()]

    @effect("approve")
    def approve():
        raise errors.pop(0)

    nixie = testing.Client()
    for raised, status in ((Interrupt, "running"), (Halt, "dead")):
        with pytest.raises(raised), nixie.guard("run", "test"), adapting.tool_call("c", framework):
            approve()
        assert nixie.runs["run"].status == status
    assert [step.attempts for step in nixie.runs["run"].steps.values()] == [2]


def test_a_turn_is_stored_and_one_that_was_not_finished_is_asked_again():
    def ask():
        with adapting.Turn(["hello"]) as turn:
            if not turn.is_stored:
                turn.finish({"text": "hi"})
        return turn.is_stored, turn.answer

    nixie = testing.Client()
    with nixie.guard("run", "test") as run:
        adapting.Turn(["hello"]).begin()
        run.pause()
    for is_stored in (False, True):
        with nixie.guard("run", "test"):
            assert ask() == (is_stored, {"text": "hi"})
