"""Makes backup.dump and answers.json. It runs only on the release's own code:

    git worktree add /tmp/nixie-release aeb7c0d
    cp -r tests/release /tmp/nixie-release/tests/
    cd /tmp/nixie-release && make .venv/has-test
    .venv/bin/python -m tests.release.make_backup
    PYTHONPATH=client .venv/bin/python -m tests.release.surface > tests/release/surface.json

Then copy the three files back. No open work depends on a time more than two minutes after the
script ends, so the backup behaves alike on any later day.
"""

from tests.deployment import HOME, deployed  # isort: skip

import json
import os
from datetime import timedelta
from pathlib import Path
from unittest import mock

from django.core.management import call_command
from django.test import Client
from django.test.utils import setup_test_environment
from django.utils import timezone

from dashboard import accounts
from dashboard.measures.definitions import MEASURES
from dashboard.measures.rollups import roll_up
from dashboard.models import Alert, Report, Schedule, Token, User
from dashboard.notices import alerts, reports, schedules
from deadletters import desk, rules, waves
from deadletters.models import AuditEntry, Batch, BatchItem, Cause, Letter, LetterStatus, Rule
from evidence import Rejected, Retryable
from evidence.catalog import catalog
from evidence.config import config
from evidence.models import Run, RunStatus, Step, StepStatus
from evidence.signals import work_due
from tests.faults.mishaps import crash, lapse, pass_deadlines
from tests.release import shop
from tests.servers import WebServer
from tests.support import ANA, BEN, Api, drain, letter_of

HERE = Path(__file__).parent
LEDGER = HOME / "ledger"
REFUSED = Rejected("Card 4242 was declined.", code="declined")
BUSY = Retryable("Try again later.", code="busy")
ODD_VALUES = {"z": 9007199254740993, "a": [1.0, None, "é✓"], "password": "hunter22"}
# A batch of replays holds back the letters of these runs.
HELD = [
    "doubt",
    "claimed",
    "discarded",
    "edited",
    "expired",
    "order-would-repeat",
    "partly-undone",
    "task-untraced",
    "task-no-source",
    "task-unfit",
    "task-doubt",
]
tokens = {}


def post(who, path, **body):
    answer = Api(tokens[who]).post(path, body or "{}")
    assert answer.status_code < 300, answer.text
    return answer.json()


def start(run_id, *tools, workflow="shop", **options):
    steps = [{"step_id": name, "tool": name, "payload": ODD_VALUES} for name in tools]
    post("agent", "/runs", run_id=run_id, workflow=workflow, steps=steps, **options)


def fail(run_id, *tools, how=REFUSED, **options):
    shop.scripts[tools[-1]].append(how)
    start(run_id, *tools, **options)
    drain()


def order(run_id):
    post("agent", "/runs", run_id=run_id, workflow="order", input={"cents": 1200}, subject="Ada")


def report(task, source="billing", **record):
    record.setdefault("executionTrace", {"completedSteps": ["charge"], "lastCheckpoint": "charge"})
    record.setdefault("originalPayload", {"invoice": 7})
    failure = {"stage": "tool_call", "errorCode": "E7", "errorMessage": "It broke."}
    post("agent", "/dead-letters", taskId=task, source=source, failureReason=failure, **record)


def act(action, run_id, **body):
    return post("ana", f"/dead-letters/{letter_of(run_id).pk}/{action}", reason="Checked.", **body)


def preview(action, *run_ids):
    ids = [letter_of(run_id).pk for run_id in run_ids]
    return post("ana", "/batches", action=action, ids=ids)["id"]


def control(batch, action):
    post("ana", f"/batches/{batch}/{action}", reason="The provider is back.")


def carry_out(batch):
    while batch in waves.active():
        waves.turn(batch)
        drain()


def add_accounts():
    actor = accounts.COMMAND_LINE
    roles = {"ana": "operator", "ben": "operator", "vic": "viewer", "root": "admin"}
    for name, role in roles.items():
        accounts.add_user(actor=actor, name=name, role=role, password=shop.PASSWORD)
    roles = {"ana": "operator", "ben": "operator", "agent": "agent", "revoked": "viewer"}
    for name, role in roles.items():
        token = Token(name=name, role=role, user=User.objects.filter(username=name).first())
        with mock.patch("secrets.token_urlsafe", return_value=f"for_tests_{name}"):
            tokens[name] = accounts.add_token(actor=actor, token=token)
    accounts.revoke_token(actor=actor, token=Token.objects.get(name="revoked"))


def add_settled_work(source):
    start("succeeded", "reserve", "charge", "mail")
    order("order-succeeded")
    start("open-closed", "mail", open=True)
    post("agent", "/runs/open-closed/close")
    drain()
    fail("edited", "charge", "mail")
    act("replay", "edited", payload={"to": "ada@example.com"})
    drain()
    fail("resolved", "charge", how=shop.LOST)
    act(
        "resolve", "resolved", outcome="accepted", provider_message_id="ch_1", result={"id": "ch_1"}
    )
    fail("compensated", "reserve", "charge", "mail")
    act("compensate", "compensated")
    fail("discarded", "charge", "mail")
    act("discard", "discarded")
    for task in ("task-succeeded", "task-handed-back"):
        report(task)
        act("replay", task)
        drain()
    succeeded, handed_back = (request.key for request in source.requests)
    post("agent", f"/replays/{succeeded}/succeeded")
    return handed_back


def add_letters_to_review():
    fail("refused", "charge", "mail")
    fail("trial", "mail", test=True)
    fail("doubt", "reserve", "charge", how=shop.LOST)
    fail("nothing-done", "mail")
    fail("cannot-undo", "mail", "charge")
    fail("open-refused", "charge", "mail", open=True)
    fail("claimed", "mail")
    desk.claim(letter_of("claimed"), actor=BEN)
    desk.add_note(letter_of("claimed"), actor=BEN, text="I am asking the customer.")
    shop.scripts["mail"].append(BUSY)
    fail("exhausted", "mail", how=BUSY)
    start("invented-tool", "teleport")
    start("expired", "mail", expires_at="2020-01-01T00:00:00Z")
    post("agent", "/runs", run_id="order-broken", workflow="order", input={})
    shop.scripts["mail"].append(REFUSED)
    order("order-refused")
    drain()
    fail("partly-undone", "reserve", "charge", "mail")
    shop.scripts["release"].append(REFUSED)
    act("compensate", "partly-undone")
    drain()
    # A replay from the top fails before it reaches the charge that stands.
    shop.scripts["mail"].append(REFUSED)
    order("order-would-repeat")
    drain()
    plan = Api(tokens["ana"]).get(
        f"/dead-letters/{letter_of('order-would-repeat').pk}/plan", from_step="draft"
    )
    shop.scripts["draft"].append(REFUSED)
    act("replay", "order-would-repeat", from_step="draft", plan_hash=plan.json()["plan_hash"])
    drain()
    report("task-refused")
    report("task-untraced", executionTrace={})
    report("task-no-source", source="elsewhere")
    report("task-unfit", payloadProblem="It was cut short.")
    report("task-doubt", executionTrace={"completedSteps": [], "unknownSteps": ["charge"]})


def add_ended_batches():
    fail("done-1", "mail")
    fail("done-skipped", "mail")
    done = preview("replay", "done-1", "done-skipped", "doubt")
    act("discard", "done-skipped")
    control(done, "confirm")
    carry_out(done)

    batches = {"done": done}
    for name in ("halted", "paused", "stopped"):
        fail(f"{name}-1", "mail")
        fail(f"{name}-2", "mail")
        batches[name] = preview("replay", f"{name}-1", f"{name}-2")
        control(batches[name], "confirm")
    control(batches["paused"], "pause")
    control(batches["stopped"], "stop")
    shop.scripts["mail"].append(REFUSED)
    carry_out(batches["halted"])
    return batches


def add_previews():
    fail("previewed", "charge", "mail")
    fail("needs-approval", "charge", "wire")
    return {
        "preview": preview("replay", "previewed", *HELD),
        "undo-preview": preview("compensate", "refused", "nothing-done", "cannot-undo", *HELD),
        "discard-preview": preview("discard", "refused", *HELD),
        "request": act("replay", "needs-approval")["id"],
    }


def add_rule():
    delay = timedelta(microseconds=1)
    rule = Rule(name="Newsletters", workflow="newsletter", condition="delay", delay=delay)
    rules.save(rule, actor=ANA)
    rules.switch(rule.pk, on=True, version=rule.version, actor=ANA, reason="Safe to send late.")
    fail("ruled-before", "mail", workflow="newsletter")
    rules.apply()
    carry_out(Batch.objects.get(rule_id=rule.pk).pk)
    fail("ruled", "mail", workflow="newsletter")


def add_work_under_way():
    """Nothing is drained after the first of these is left half done."""
    for run_id in ("batched-1", "batched-2", "batched-3", "batched-skipped"):
        fail(run_id, "charge", "mail")
    fail("compensating", "reserve", "charge", "mail")
    fail("undo-not-begun", "reserve", "charge", "mail")
    start("open-idle", "reserve", open=True)
    drain()

    # Each of these workers keeps its lease until `lapse`, so the next one leaves its run alone.
    with mock.patch("tests.faults.mishaps.lapse"):
        order("order-worker-died")
        start("worker-died", "reserve", "charge", "mail")
        crash("charge")
        act("compensate", "compensating")
        crash("release", sent=False)
    shop.scripts["mail"].append(BUSY)
    start("retry-waits", "charge", "mail")
    drain(skip_backoff=False)
    lapse()
    pass_deadlines()

    running = preview("replay", "batched-1", "batched-2", "batched-3", "batched-skipped", *HELD)
    control(running, "confirm")
    waves.turn(running)
    act("discard", "batched-skipped")
    act("compensate", "undo-not-begun")
    start("not-begun", "reserve", "mail")
    order("order-not-begun")
    return running


def add_notices():
    schedule = Schedule(name="Mornings", zone="Europe/Madrid")
    schedules.save(schedule, actor=ANA)
    with mock.patch(
        "django.utils.timezone.now", return_value=timezone.now() + timedelta(minutes=2)
    ):
        roll_up()
        reports.make(schedule, timezone.now() - timedelta(days=1), timezone.now()).save()
        alerts.watch()
    assert Alert.objects.exists()


def api_paths():
    yield "/dead-letters?limit=1000"
    yield "/batches?limit=1000"
    for run in Run.objects.order_by("pk"):
        yield f"/runs/{run.run_id}"
    for letter in Letter.objects.order_by("pk"):
        for part in ("", "/record", "/plan", "/plan?action=compensate", "/plan?action=discard"):
            yield f"/dead-letters/{letter.pk}{part}"
    for batch in Batch.objects.order_by("pk"):
        yield f"/batches/{batch.pk}"
        yield f"/batches/{batch.pk}/letters"


def page_paths():
    yield from ["/", "/dead-letters/", "/causes/", "/batches/", "/runs/", "/providers/", "/audit/"]
    yield from ["/alerts/", "/rules/", "/reports/", "/reports/last-day/", "/search/?q=Ada"]
    yield from ["/dead-letters/export.csv", "/dead-letters/export.jsonl", "/audit/export.csv"]
    yield from (f"/measures/{name}/" for name in MEASURES)
    for model in (Run, Letter, Cause, Batch, Rule, Schedule, Report):
        yield from (row.get_absolute_url() for row in model.objects.order_by("pk"))
    for step in Step.objects.order_by("pk"):
        yield f"/runs/{step.run.run_id}/steps/{step.pk}/"
    for model in (Letter, Run, Step, AuditEntry, User, Token):
        listing = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        yield listing
        yield f"{listing}{model.objects.latest('pk').pk}/change/"


def answers():
    api = Api(tokens["ana"])
    browser = Client()
    browser.force_login(
        User.objects.get(username="root"), "django.contrib.auth.backends.ModelBackend"
    )
    pages = list(page_paths())
    for path in pages:
        assert browser.get(path).status_code == 200, path
    return {
        "tokens": tokens,
        "audit_head": AuditEntry.objects.latest("pk").hash,
        "effects": shop.effects(LEDGER),
        "metrics": api.client.get("/metrics").text.splitlines(),
        "pages": pages,
        "api": {path: api.client.get(f"/api/v1{path}").json() for path in api_paths()},
    }


def as_lines(sections):
    """JSON with one answer to a line, so that a search shows a whole answer."""
    lines = []
    for name, section in sections.items():
        text = json.dumps(section)
        if name == "api":
            entries = (f"{json.dumps(path)}: {json.dumps(body)}" for path, body in section.items())
            text = "{\n" + ",\n".join(entries) + "\n}"
        lines.append(f'"{name}": {text}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main():
    setup_test_environment()
    work_due.receivers = []
    os.environ.update(SHOP_LEDGER=str(LEDGER), SOURCE_SECRET=shop.SOURCE_SECRET)
    with WebServer() as source, deployed():
        (HOME / "nixie.toml").write_text(shop.config(source.url))
        config.cache_clear()
        catalog.cache_clear()
        add_accounts()
        replay_key = add_settled_work(source)
        add_letters_to_review()
        batches = add_ended_batches()
        batches |= add_previews()
        add_rule()
        batches["running"] = add_work_under_way()
        add_notices()
        for model, statuses in ((Run, RunStatus), (Step, StepStatus), (Letter, LetterStatus)):
            assert set(model.objects.values_list("status", flat=True)) == set(statuses.values)
        print(*BatchItem.objects.values_list("state", "note").distinct(), sep="\n")
        kept = {"batches": batches, "replay_key": replay_key} | answers()
        (HERE / "answers.json").write_text(as_lines(kept))
        call_command("backup", HERE / "backup.dump")


if __name__ == "__main__":
    main()
