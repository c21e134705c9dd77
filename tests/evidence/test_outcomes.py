"""The outcome table, row by row."""

import threading
from datetime import timedelta

import pytest
from django.db import IntegrityError, connection, transaction
from django.utils import timezone
from pydantic import BaseModel

from deadletters.models import Letter
from evidence import Rejected, Retryable, Unknown, start_run, tool
from evidence.models import Attempt, Run, Step
from tests.support import drain, letter_of, status_of, step_of, until
from tests.world import LOST


def test_a_run_takes_its_steps_in_order_under_their_keys(world):
    world.start("r", "charge", "mail")
    drain()
    assert status_of("r") == "succeeded"
    assert world.calls == [("charge", "r:charge"), ("mail", "r:mail")]
    assert step_of("r", "charge").provider_message_id == "charge_1"
    assert not Letter.objects.exists()


def test_the_attempt_is_committed_before_the_call_and_no_transaction_is_open(world):
    def look():  # on the call's own connection, which sees only what is committed
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity "
                "WHERE datname = current_database() AND state = 'idle in transaction'"
            )
            return {
                "open": Attempt.objects.filter(ended_at=None).count(),
                "tx": cursor.fetchone()[0],
            }

    world.script("mail", look)
    world.start("r", "mail")
    drain()
    assert step_of("r", "mail").result == {"open": 1, "tx": 0}


def test_a_transient_failure_is_retried_under_the_same_key_until_exhausted(world):
    world.down["mail"] = Retryable("busy", code="451")
    world.start("r", "charge", "mail")
    drain()
    letter = letter_of("r")
    assert world.calls.count(("mail", "r:mail")) == 3
    assert (letter.reason, letter.stage, letter.error_code) == ("exhausted", "tool_call", "451")
    assert (letter.retry_count, letter.completed_steps, letter.effects) == (2, ["charge"], 1)
    assert (status_of("r"), step_of("r", "mail").status) == ("dead", "rejected")


@pytest.mark.parametrize(("retry_after", "least"), [(None, 100), (500, 500), (10**9, 86400)])
def test_the_next_try_waits_for_the_backoff_or_retry_after(world, retry_after, least):
    world.setup(mail={"backoff": 100})
    world.script("mail", Retryable(retry_after=retry_after))
    started = timezone.now()
    world.start("r", "mail")
    drain(skip_backoff=False)
    due_at = Run.objects.get().due_at
    assert started + timedelta(seconds=least) <= due_at
    assert due_at <= timezone.now() + timedelta(seconds=least * 1.25)
    assert len(world.calls) == 1


def test_a_refusal_is_not_retried(world):
    letter = world.fail("r", "charge", how=Rejected("card declined"))
    assert (letter.reason, letter.error_message, len(world.calls)) == (
        "rejected",
        "card declined",
        1,
    )


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ({"tool": "wire_money", "payload": {}}, "unknown_tool"),
        ({"tool": "charge", "payload": {}}, "out_of_scope"),
        ({"tool": "mail", "payload": "text"}, "schema"),
        ({"tool": "mail", "payload": {"a\x00": 1}}, "schema"),
        ({"tool": "mail", "payload": {"a": ["\ud800"]}}, "schema"),
    ],
)
def test_an_invalid_action_is_recorded_and_never_sent(world, step, code):
    world.setup('[workflows.shop]\ntools = ["mail"]')
    start_run("r", "shop", steps=[{"step_id": "s", **step}])
    drain()
    letter = letter_of("r")
    assert (letter.reason, letter.stage, letter.error_code) == (
        "invalid_action",
        "validation",
        code,
    )
    assert (step_of("r", "s").status, step_of("r", "s").payload) == ("rejected", step["payload"])
    assert world.calls == []


class Answer(BaseModel):
    text: str


@pytest.mark.parametrize(
    ("effect", "calls", "status"), [("none", 3, "rejected"), ("once", 1, "accepted")]
)
def test_bad_output_is_asked_for_again_only_where_there_is_no_effect(db, effect, calls, status):
    made = []

    @tool("odd", effect=effect, max_attempts=3)
    def odd(payload: dict) -> Answer:
        made.append(1)
        return {"words": 3}

    start_run("r", "w", steps=[{"step_id": "s", "tool": "odd", "payload": {}}])
    drain()
    assert (letter_of("r").reason, len(made), step_of("r", "s").status) == (
        "invalid_output",
        calls,
        status,
    )


@pytest.mark.parametrize("how", [LOST, KeyError("bug"), SystemExit(1)])
def test_an_effect_that_may_have_happened_pauses(world, how):
    letter = world.fail("r", "charge", how=how)
    assert (letter.reason, letter.doubt, len(world.calls)) == ("unknown_outcome", True, 1)
    assert step_of("r", "charge").status == "unknown"


@pytest.mark.parametrize("name", ["draft", "pay"])
def test_a_lost_reply_is_retried_where_that_is_safe(world, name):
    world.script(name, LOST)
    world.start("r", name)
    drain()
    assert (status_of("r"), len(world.calls)) == ("succeeded", 2)
    assert len(world.effects("pay")) == (name == "pay")


@pytest.mark.parametrize("later", [Rejected("bad key"), Retryable("refused"), Unknown("500")])
def test_doubt_outlasts_later_errors(world, later):
    world.script("pay", LOST, later, later)
    world.start("r", "pay")
    drain()
    assert (letter_of("r").reason, step_of("r", "pay").status) == ("unknown_outcome", "unknown")


def test_nothing_is_resent_once_the_key_window_has_closed(world):
    world.script("pay", LOST)
    world.start("r", "pay")
    drain(skip_backoff=False)
    Step.objects.update(first_called_at=timezone.now() - timedelta(hours=1))
    drain()
    assert (letter_of("r").error_code, len(world.calls)) == ("key_window_closed", 1)
    assert step_of("r", "pay").status == "unknown"


def test_no_step_starts_after_the_deadline(world):
    def slow():
        until(lambda: timezone.now() > deadline)

    world.script("charge", slow)
    deadline = timezone.now() + timedelta(seconds=1.5)
    world.start("r", "charge", "mail", expires_at=deadline)
    drain()
    assert letter_of("r").reason == "expired"
    assert "mail" not in world.effects()


def test_a_backoff_does_not_outlast_the_deadline(world):
    world.script("mail", Retryable(retry_after=5000))
    deadline = timezone.now() + timedelta(minutes=5)
    world.start("r", "mail", expires_at=deadline)
    drain(skip_backoff=False)
    assert Run.objects.get().due_at == deadline


def test_a_step_that_hangs_is_unknown_with_one_letter_and_its_late_result_counts(world):
    world.setup(charge={"timeout": 0.3})
    gate = threading.Event()
    letter = world.fail("r", "charge", how=lambda: gate.wait(30) and None)
    assert (letter.reason, letter.error_code, Letter.objects.count()) == (
        "unknown_outcome",
        "timeout",
        1,
    )
    gate.set()
    until(lambda: status_of("r") == "running")
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge"])
    assert [attempt.outcome for attempt in Attempt.objects.all()] == ["unknown"]


def test_a_failure_and_a_receipt_are_stored_whatever_text_they_hold(world):
    world.script("charge", lambda: {"id": "a\x00b", "k\x00": "\ud800"})
    world.script("mail", Rejected("no\x00pe \ud800"))
    world.start("r", "charge", "mail")
    drain()
    assert step_of("r", "charge").result == {"id": "a\x00b", "k\x00": "\ud800"}
    assert step_of("r", "charge").provider_message_id == "a\\u0000b"
    assert letter_of("r").error_message == "no\\u0000pe \\ud800"


def test_an_effect_with_a_result_too_big_to_keep_still_stands(world):
    letter = world.fail("r", "charge", how=lambda: {"text": "x" * 9 * 2**20})
    assert "larger than 8 MiB" in letter.error_message
    assert (step_of("r", "charge").status, world.effects()) == ("accepted", ["charge"])


def test_a_run_started_in_a_transaction_shares_its_fate(world):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        world.start("undone", "mail")
        _ = 1 / 0
    with transaction.atomic():
        world.start("kept", "mail")
    drain()
    assert world.calls == [("mail", "kept:mail")]


@pytest.mark.parametrize(
    "change",
    [
        lambda: Attempt.objects.update(outcome="accepted"),
        lambda: Run.objects.update(status="running"),
        lambda: Step.objects.update(status="rejected", closed_at=timezone.now()),
        lambda: Letter.objects.update(status="replayed"),
        lambda: Letter.objects.create(**Letter.objects.values("run_id", "cause_id").get()),
    ],
)
def test_the_database_refuses_impossible_rows(world, change):
    world.fail("r", "charge", how=LOST)
    with pytest.raises(IntegrityError):
        change()
