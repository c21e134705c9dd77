"""What a batch says of itself, while it waits and once it has ended."""

from datetime import timedelta

import pytest
import time_machine
from django.db.models import F
from django.utils import timezone

from deadletters import providers
from deadletters.batches import controls, previews, retries, waves
from deadletters.models import Batch, Letter
from deadletters.plans import Options
from evidence import Rejected, Retryable
from evidence.errors import Conflict
from evidence.models import Run
from tests.deadletters.test_batches import DOWN, outage, preview, start, work
from tests.support import ANA, BEN, act, drain, held, letter_of, step_of, text
from tests.world import LOST

LIKE_SMTP = {"backoff": 60, "max_attempts": 8}
REFUSED = Retryable("Connection refused")


def page_of(client, batch):
    return text(client.get(batch.get_absolute_url()))


def test_a_blank_filter_takes_no_letter_by_any_route(world, api, signed_in):
    outage(world, 2)
    for name in ("run_id", "q", "status", "cause", "doubt", "since"):
        for blank in ("", " ", None, []):
            answer = api().post("/batches", action="discard", filter={name: blank})
            assert answer.status_code == 422 and name in answer.json()["detail"], (name, blank)
    form = {"action": "discard", "of": "matching", "filter": "status=pending_review&run_id="}
    assert signed_in().post("/batches/preview/", form).status_code == 422
    assert not Batch.objects.exists()


class TestAWaveThatWaits:
    @pytest.fixture
    def stuck(self, world):
        """A batch whose first letter has met a provider that is still down."""
        world.setup(mail=LIKE_SMTP)
        outage(world, 6, tools=["mail"])
        world.calls.clear()
        world.down["mail"] = REFUSED
        batch = start()
        self.turn(batch)
        return batch

    def turn(self, batch, *, later=0):
        """Only the choice of early tries sees the later time; backoffs run by the database's."""
        with time_machine.travel(timezone.now() + timedelta(seconds=later)):
            retries.bring_forward()
        waves.turn(batch.pk)
        drain(skip_backoff=False)

    def test_says_for_what(self, stuck, signed_in, api):
        page = page_of(signed_in(), stuck)
        assert "1 letter waits for mail, whose last call failed" in page
        assert "Connection refused" in page
        wait = api().get(f"/batches/{stuck.pk}").json()["waits_for"][0]
        assert (wait["code"], wait["name"], wait["letters"]) == ("retry", "mail", 1)

    def test_outlasts_the_tools_tries_and_goes_on_once_the_provider_is_back(self, world, stuck):
        self.turn(stuck, later=5)
        assert len(world.calls) == 1
        for _ in range(10):
            self.turn(stuck, later=31)
        assert (len(world.calls), Letter.objects.count()) == (11, 6)
        world.down.clear()
        self.turn(stuck, later=31)
        assert (work(stuck), stuck.state) == ({"succeeded": 6}, "done")

    def test_halts_once_the_tools_own_backoff_would_have_given_up(self, stuck):
        Run.objects.update(waiting_since=F("waiting_since") - timedelta(hours=3))
        for _ in range(8):
            self.turn(stuck, later=31)
        assert controls.find(stuck.pk).status == "halted"

    def test_tests_the_provider_with_one_letter_and_then_wakes_the_rest(self, world, stuck):
        world.script("mail", None)
        self.turn(stuck, later=31)
        self.turn(stuck)
        world.calls.clear()
        self.turn(stuck, later=31)
        assert len(world.calls) == 1
        world.down.clear()
        self.turn(stuck, later=31)
        self.turn(stuck, later=31)
        assert len(world.effects("mail")) == 6

    def test_honours_retry_after_and_a_pause(self, world, stuck, signed_in):
        world.down["mail"] = Retryable(retry_after=50)
        self.turn(stuck, later=31)
        self.turn(stuck, later=31)
        controls.pause(stuck.pk, actor=BEN, reason="wait")
        self.turn(stuck, later=55)
        assert step_of("r0", "mail").attempts == 3

    def test_names_a_paused_provider_and_a_missing_worker(self, world, signed_in):
        outage(world, 1)
        providers.pause("mail", actor=BEN, reason="maintenance")
        batch = start()
        self.turn(batch)
        page = page_of(signed_in(), batch)
        assert "waits for mail, which is paused" in page and "waits for a worker" in page


@pytest.mark.parametrize(
    ("how", "ending", "words"),
    [(DOWN, "failures", "Ended with failures"), (LOST, "doubt", "Ended with doubt")],
)
def test_a_batch_whose_last_wave_fails_does_not_read_done(world, signed_in, how, ending, words):
    outage(world, 3)
    world.script("mail", None, how, how)
    batch = start()
    work(batch)
    assert (batch.status, batch.ending) == ("done", ending)
    for path in ("/batches/", batch.get_absolute_url()):
        page = text(signed_in().get(path))
        assert words in page and "Done" not in page


def test_a_batch_that_skipped_every_letter_says_so(world):
    outage(world, 1)
    batch = start()
    act("discard", "r0", actor=BEN)
    work(batch)
    assert batch.state_in_words == "Nothing done"


@pytest.mark.parametrize(("who", "words"), [(BEN, "Declined"), (ANA, "Withdrawn")])
def test_a_request_is_declined_or_withdrawn(world, signed_in, who, words):
    world.setup("[approvals]\nlarger_than = 0")
    outage(world, 1)
    batch = controls.stop(start().pk, actor=who, reason="not today")
    page = page_of(signed_in(), batch)
    assert words in page and "stop" not in page.lower() and "0 of 1 succeeded" not in page
    with pytest.raises(Conflict, match=f"{words.lower()}. {who.name} .*not today"):
        controls.approve(batch.pk, actor=BEN, reason="late")


def test_doubt_that_was_resent_is_no_longer_shown(world, signed_in):
    world.setup(pay={"max_attempts": 1})
    world.fail("r", "pay", how=DOWN)
    world.script("pay", LOST)
    batch = start()
    work(batch)
    act("replay", "r", resend=True)
    drain()
    client = signed_in()
    assert not Letter.objects.filter(doubt=True).exists()
    assert "pill doubt" not in client.get("/dead-letters/?status=replayed").text
    assert "Replayed since. Was in doubt" in page_of(client, batch)


def test_an_older_page_that_has_emptied_is_not_all_clear(world, signed_in):
    outage(world, 2)
    page = text(signed_in().get("/dead-letters/", {"cursor": letter_of("r0").pk - 1}))
    assert "All clear" not in page and "r1" in page and "older page has emptied" in page


def test_a_failure_that_is_no_longer_recent_is_no_reason_to_wait(world, signed_in, clock):
    world.outage(1, "mail", how=REFUSED)
    Letter.objects.update(created_at=timezone.now() - timedelta(minutes=1))
    client, address = signed_in(), letter_of("r0").get_absolute_url()
    assert "Wait before you replay" in client.get(address).text
    clock(minutes=1)
    assert "Replay one letter first" in client.get(address).text


def test_a_new_deadline_goes_only_to_runs_past_theirs_and_the_approver_sees_it(world, signed_in):
    world.setup("[approvals]\nlarger_than = 2")
    outage(world, 3)
    now = timezone.now()
    tomorrow, next_year = now + timedelta(days=1), now + timedelta(days=400)
    Run.objects.filter(run_id="r0").update(expires_at=now)
    Run.objects.filter(run_id="r1").update(expires_at=tomorrow)
    letters, scope = previews.by_filter({})
    options = Options(expires_at=next_year)
    batch = previews.preview("replay", letters, actor=ANA, scope=scope, options=options)
    controls.confirm(batch.pk, actor=ANA, reason="still wanted", rate=750)

    page = page_of(signed_in("ben"), batch)
    assert f"1 so far, get a new one: {next_year.day} {next_year:%b %Y}" in page
    assert "At most 750 letters a second" in page
    controls.approve(batch.pk, actor=BEN, reason="fine")
    assert work(batch) == {"succeeded": 3}
    deadlines = Run.objects.order_by("run_id").values_list("expires_at", flat=True)
    assert list(deadlines) == [next_year, tomorrow, None]


def test_a_discard_batch_holds_back_doubt_but_a_request_for_one_letter_does_not(world):
    world.fail("refused", "mail", how=Rejected("no"))
    world.fail("doubt", "mail", how=LOST)
    assert held(preview("discard")) == {"by doubt": 1}
    assert work(start("discard")) == {"succeeded": 1, "held": 1}
    world.setup("[approvals]\nlarger_than = 0")
    request = controls.approve(act("discard", "doubt").pk, actor=BEN, reason="fine")
    assert work(request) == {"succeeded": 1}
