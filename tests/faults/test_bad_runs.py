"""Real workers, each beside a run that would end or clog its process."""

from collections import Counter

import pytest
from django.db.models.functions import Now

from deadletters.models import Letter
from evidence import start_run
from evidence.errors import Conflict
from evidence.models import Run, Step
from tests.faults.mishaps import lapse
from tests.support import letter_of, resolve, status_of, step_of, until

MODULES = 'modules = ["tests.faults.bad_runs.work"]\n'


def start(run_id, *tools, **payload):
    steps = [{"step_id": tool, "tool": tool, "payload": payload} for tool in tools]
    start_run(run_id, "shop", steps=steps)


def calls(stack):
    ledger = stack.folder / "ledger"
    ledger.touch()
    return Counter(ledger.read_text().split())


def test_the_run_that_kills_its_worker_is_named_and_its_neighbours_go_on(stack):
    stack.start(MODULES, parts=["worker"])
    for number in range(3):
        start(f"reads{number}", "read", "mail", until="calm")
        start(f"pays{number}", "pay", "mail", until="calm")
    start("mails", "mail", until="calm")
    until(lambda: len(calls(stack)) == 7)
    start("culprit", "segfault", seconds=0.5)
    assert stack.worker.wait(30) == -11
    assert "in segfault" in stack.log()

    lapse()
    stack.add("worker")
    until(lambda: Run.objects.filter(crashes=2).exists(), 60)  # they shared a process, which died
    (stack.folder / "calm").touch()
    until(lambda: not Run.objects.filter(status="running").exists(), 90)

    assert stack.worker.poll() is None
    assert {letter.run.run_id for letter in Letter.objects.all()} == {"culprit", "mails"}
    culprit = letter_of("culprit")
    assert (culprit.reason, culprit.step.tool) == ("crashed", "segfault")
    assert "Segmentation fault" in culprit.error_message and "in segfault" in culprit.traceback
    assert letter_of("mails").reason == "unknown_outcome"
    assert [count for key, count in calls(stack).items() if key.endswith(":mail")] == [1] * 7


def test_a_worker_that_cannot_end_a_call_drains_and_starts_again(stack):
    stack.start(MODULES + "[engine]\nlease = 3\nlinger = 0.5", parts=["worker"])
    start("slow", "mail", "read", until="calm")
    start("hangs", "hang")
    until(lambda: "It drains and restarts" in stack.log())
    start("later", "read")
    start_of_the_drain = step_of("hangs", "hang").live_until
    until(lambda: (step_of("hangs", "hang").live_until - start_of_the_drain).total_seconds() > 1)
    with pytest.raises(Conflict, match="could still send"):
        resolve("hangs", "rejected")
    assert set(calls(stack)) == {"slow:mail", "hangs:hang"}

    (stack.folder / "calm").touch()
    until(lambda: status_of("slow") == status_of("later") == "succeeded", 60)
    assert set(calls(stack).values()) == {1}
    until(lambda: not Step.objects.filter(live_until__gt=Now()).exists())
    resolve("hangs", "rejected")

    stack.worker.stdin.close()  # the new one follows its parent too
    assert stack.worker.wait(30) == 0


def test_a_worker_can_stop_after_a_suspect_has_become_a_letter(stack):
    start("refused", "unheard_of")
    Run.objects.update(crashes=1)
    stack.start(MODULES, parts=["worker"])
    until(lambda: status_of("refused") == "dead", 60)
    stack.worker.terminate()
    assert stack.worker.wait(20) == 0
