"""Runs in progress meet new code."""

from dataclasses import replace
from io import StringIO
from typing import Annotated

import pytest
from django.core.management import CommandError, call_command
from pydantic import AfterValidator

from deadletters.batches import controls, waves
from deadletters.models import AuditEntry, Batch
from evidence import Rejected, catalog, start_run, tool, workflow
from evidence.errors import ConfigError
from evidence.models import Run, Step
from tests.support import ANA, blocked, drain, letter_of, plan_of, text
from tests.waiting.helpers import let_the_deadlines_pass, replay, shown, start


def mailing(subject, mails=2):
    def flow(run, _):
        for number in range(mails):
            run.step(f"mail{number}", "mail", {"subject": subject, "password": "hunter2hunter2"})
        run.sleep("nap", 60)
        run.step("charge", "charge", {"for": subject})

    return flow


def deploy(function=None, **versions):
    catalog.python_workflows.clear()
    catalog.versioned_workflows.clear()
    if function:
        workflow("flow")(function)
    for version, each in versions.items():
        workflow("flow", version=version)(each)
    catalog.catalog.cache_clear()


def wake():
    let_the_deadlines_pass()
    drain()


def check_runs():
    said = StringIO()
    try:
        call_command("check", "--runs", stdout=said)
    except CommandError as error:
        said.write(str(error))
    return said.getvalue()


def test_one_word_is_shown_and_kept_for_every_step_at_once(world, signed_in):
    start(mailing("Helo"))
    deploy(mailing("Hello"))
    wake()
    letter = letter_of("r")
    assert (letter.reason, letter.keepable) == ("workflow_changed", ["mail0", "mail1"])
    browser = signed_in()
    page = browser.get(letter.get_absolute_url())
    assert "- &quot;subject&quot;: &quot;Helo&quot;" in text(page)
    assert "+ &quot;subject&quot;: &quot;Hello&quot;" in text(page)
    assert "hunter2" not in page.text
    assert "Workflow changed: mail0" in text(page) and letter.cause.tool == ""

    form = {"keep_sent": "on", "plan_hash": plan_of("r", keep_sent=True).hash}
    refused = browser.post(
        f"/dead-letters/{letter.pk}/replay/", form | {"reason": " "}, follow=True
    )
    assert refused.context["opened"] == "keep"
    browser.post(f"/dead-letters/{letter.pk}/replay/", form | {"reason": "a typo"})
    deploy(mailing("Hello again"))
    drain()
    assert (shown(), world.effects()) == ("succeeded", ["mail", "mail", "charge"])
    assert AuditEntry.objects.get(action="letter.replay").detail["kept"] == ["mail0", "mail1"]


def test_a_whole_cause_is_kept_in_one_batch(world, signed_in):
    for run_id in "abc":
        start(mailing(f"Helo {run_id}"), run_id)
    deploy(mailing("Hello"))
    wake()
    browser = signed_in()
    cause = letter_of("a").cause
    assert "for the whole cause" in text(browser.get(f"/causes/{cause.pk}/"))
    chosen = {
        "action": "replay",
        "keep_sent": "on",
        "of": "matching",
        "filter": f"cause={cause.pk}",
    }
    preview = browser.post("/batches/preview/", chosen, follow=True)
    assert "kept as they were sent" in text(preview)
    batch = Batch.objects.get()
    controls.confirm(batch.pk, actor=replace(ANA, user_id=batch.owner_user_id), reason="a typo")
    for _ in range(4):
        waves.turn(batch.pk)
        drain()
    assert [shown(run_id) for run_id in "abc"] == ["succeeded"] * 3
    assert len(world.effects("mail")) == 6


def test_without_a_persons_word_nothing_is_kept(world):
    start(mailing("Helo"))
    deploy(mailing("Hello"))
    wake()
    replay()
    assert letter_of("r").reason == "workflow_changed"
    deploy(mailing("Helo"))
    replay()
    assert shown() == "succeeded"


def test_other_steps_cannot_be_kept(world):
    start(mailing("Helo"))
    deploy(mailing("Hello", mails=1))
    wake()
    letter = letter_of("r")
    assert (letter.keepable, letter.error_message) == (
        None,
        "The code asks for 'nap', not 'mail1'.",
    )
    replay(keep_sent=True)
    assert (shown(), len(world.effects())) == ("dead", 2)


def test_a_run_keeps_its_version_and_a_new_one_takes_the_highest(world, api):
    start(mailing("before versions"), "first")
    deploy(v9=mailing("before versions"))
    start_run("second", "flow")
    deploy(v10=mailing("new"), v9=mailing("before versions"))
    start_run("third", "flow")
    drain()
    wake()
    charged = sorted(payload["for"] for payload in world.effects("charge"))
    assert charged == ["before versions", "before versions", "new"]
    assert api().get("/runs/third").json()["version"] == "v10"


def test_a_version_that_is_gone_is_named_and_can_be_put_back(world):
    deploy(v1=mailing("old"))
    start_run("r", "flow")
    deploy(v2=mailing("new"))
    drain()
    assert "version v1" in letter_of("r").error_message
    assert "version" in blocked("r")
    deploy(v1=mailing("old"), v2=mailing("new"))
    replay()
    assert world.effects("mail")[0]["subject"] == "old"


def test_a_version_is_declared_once_and_has_a_plain_name():
    workflow("flow", version=1)(mailing("a"))
    with pytest.raises(ConfigError, match="twice"):
        workflow("flow", version="1")(lambda run, _: None)
    with pytest.raises(ConfigError, match="version"):
        workflow("flow", version="a b")


def test_a_check_names_the_runs_that_new_code_would_stop_and_changes_nothing(world):
    start(mailing("Helo"), "sent")
    start_run("queued", "flow")
    world.fail("letter", "reserve", how=Rejected("no"))
    start_run("new", "flow")
    assert "would stop none" in check_runs()

    before = (list(Run.objects.values()), list(Step.objects.values()), len(world.calls))
    deploy(mailing("Hello"))
    del catalog.python_tools["reserve"]
    said = check_runs()
    assert "sent (flow): workflow_changed: The code asks for 'mail0'" in said
    assert "letter (shop): invalid_action" in said
    assert "new (flow)" not in said
    assert "3 of 4" in said
    assert before == (list(Run.objects.values()), list(Step.objects.values()), len(world.calls))


def test_a_check_lets_no_workflow_write(world):
    deploy(lambda run, _: start_run("child", "flow"))
    start_run("r", "flow")
    assert "would stop none" in check_runs()
    assert Run.objects.count() == 1


@pytest.mark.parametrize("raise_refusal", [False, True])
def test_a_check_does_not_blame_the_code_that_mends_a_letter(world, raise_refusal):
    def charging(cents):
        return lambda run, _: run.step("c", "charge", {"cents": cents}, raise_refusal=raise_refusal)

    world.script("charge", Rejected("too little"))
    start(charging(0))
    deploy(charging(500))
    assert "would stop none" in check_runs()
    replay()
    assert shown() == "succeeded"


def too_weak(password):
    raise ValueError(f"{password} is too weak")


def test_a_check_shows_no_secret_of_a_step(world):
    step = {"step_id": "m", "tool": "mail", "payload": {"password": "hunter2hunter2"}}
    start_run("r", "shop", steps=[step])
    del catalog.python_tools["mail"]

    @tool("mail")
    def mail(payload: dict[str, Annotated[str, AfterValidator(too_weak)]]) -> dict:
        return {}

    catalog.catalog.cache_clear()
    said = check_runs()
    assert "too weak" in said
    assert "hunter2" not in said
