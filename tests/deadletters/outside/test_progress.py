"""What Nixie tells the deliveries of a task that runs elsewhere, and makes of their silence."""

import time
from datetime import timedelta

import pytest
from django.db import connections
from django.db.models import F

from deadletters.models import Letter, TaskProgress
from deadletters.outside.progress import losses
from tests.support import act, letter_of


@pytest.fixture
def say(api):
    agent = api("agent")

    def say(holder, done=(), begun=(), status="running", **more):
        trace = {"completedSteps": done, "unknownSteps": begun}
        word = {"id": "p", "holder": holder, "status": status}
        word["revision"] = 2 * len(done) + len(begun)
        word["record"] = {"taskId": "t", "source": "shop", "executionTrace": trace}
        answer = agent.post("/task-progress", word | more)
        assert answer.status_code == 200, answer.text
        say.trace = answer.json()["executionTrace"]
        return answer.json()["next"]

    say.agent = agent
    return say


def time_passes(**span):
    ago = timedelta(**span)
    rows = TaskProgress.objects.all()
    rows.update(heard_at=F("heard_at") - ago, missed_at=F("missed_at") - ago)
    losses.sweep()


@pytest.fixture(autouse=True)
def listening(monkeypatch):
    """No connection here is as old as the times that these tests make up."""
    monkeypatch.setattr(losses, "was_listening", lambda progress: True)


def test_a_second_delivery_waits_until_the_first_is_known_to_be_alive(say):
    say("a", ["charge"], comesBack=True)
    time_passes(seconds=5)
    assert say("b", redelivered=True) == "wait"
    say.agent.post("/task-progress/heartbeat", holders=["a"])
    assert say("b", redelivered=True, waited=3) == "drop"
    time_passes(minutes=1)
    assert letter_of("t").completed_steps == ["charge"]  # its message will not come again
    assert say("c", redelivered=True) == "drop"


@pytest.mark.parametrize("by_heartbeat", [False, True])
def test_the_connection_that_heard_of_a_task_outlasts_its_lease(say, monkeypatch, by_heartbeat):
    """If Django closed it for its age, that would pass for a time in which Nixie was down."""
    say("a", ["charge"])
    connection = connections["default"]
    monkeypatch.setattr(connection, "close_at", time.monotonic() + 5)
    if by_heartbeat:
        say.agent.post("/task-progress/heartbeat", holders=["a"])
    else:
        say("a", ["charge"], ["mail"])
    assert connection.close_at > time.monotonic() + losses.lease()


def test_a_task_that_comes_back_goes_on_and_ousts_the_first(say):
    say("a", ["charge"], comesBack=True)
    time_passes(minutes=1)
    assert say("b", redelivered=True, comesBack=True) == "go"
    assert say.trace["completedSteps"] == ["charge"]
    say("b", ["charge"], ["mail"])
    assert say("a", ["charge"], ["mail"]) != "go"
    say("b", ["charge", "mail"], status="succeeded")
    assert say("c", redelivered=True) == "drop"
    assert not Letter.objects.exists()
    assert TaskProgress.objects.get().record is None
    time_passes(days=8)
    assert not TaskProgress.objects.exists()


def test_a_task_that_never_comes_back_gets_a_letter(say):
    say("a", ["charge"], comesBack=True)
    time_passes(minutes=1), time_passes(hours=1)
    assert not Letter.objects.exists()
    time_passes(hours=2), time_passes(hours=2)
    assert Letter.objects.get().completed_steps == ["charge"]


def test_silence_while_nixie_was_down_proves_less(say, monkeypatch):
    monkeypatch.setattr(losses, "was_listening", lambda progress: False)
    say("a", ["charge"])
    time_passes(minutes=5)
    assert not Letter.objects.exists()  # its worker gets time to call in
    assert say("b", redelivered=True) == "wait"
    time_passes(minutes=1)
    assert (letter_of("t").completed_steps, letter_of("t").trace_known) == (["charge"], False)


def test_a_worker_that_was_only_cut_off_closes_its_letter(say):
    say("a", [], ["charge"])
    time_passes(minutes=1)
    assert letter_of("t").doubt
    assert say("a", ["charge"], ["mail"]) == "go"
    say("a", ["charge", "mail"], status="succeeded")
    letter = Letter.objects.get()
    assert (letter.status, letter.run.status, letter.doubt) == ("resolved", "succeeded", False)


@pytest.mark.parametrize(("done", "letters"), [(["charge"], 1), (["charge", "mail"], 2)])
def test_it_takes_no_step_once_a_person_has_acted(say, done, letters):
    say("a", ["charge"])
    time_passes(minutes=1)
    act("discard", "t")
    assert say("a", done, ["ship"]) == say("a", done, ["ship"]) == "drop"
    assert Letter.objects.count() == letters


def test_a_retry_is_not_undone_by_late_words(say):
    say("a", ["charge"])
    assert say("b", retries=1) == "go"
    assert say.trace["completedSteps"] == ["charge"]
    say("a", ["charge"], status="lost")
    assert say("b", ["charge"], ["mail"], retries=1) == "go"
    say("b", ["charge"], retries=1)
    assert TaskProgress.objects.get().has_doubt
    assert not Letter.objects.exists()


def test_the_ends_of_two_tries_may_come_in_any_order(say):
    say("b", ["charge"], ["mail"], retries=1, status="failed")
    assert say("a", ["charge"], ["mail"], status="retried") == "drop"
    assert (TaskProgress.objects.get().holder, letter_of("t").notes.count()) == ("b", 0)


def test_bad_words_are_refused(say):
    word = {"id": "p", "holder": "a", "status": "running", "record": {"taskId": "t"}}
    for mistake in [{"status": "x"}, {"holder": "\x00"}, {"record": {}}, {"revision": 2**40}]:
        assert say.agent.post("/task-progress", word | mistake).status_code == 422
    assert not TaskProgress.objects.exists()
