"""What acts later for a team, and the controls that all teams share."""

import json

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import Count, Exists, OuterRef, Q

from dashboard.access.scoping import tables
from dashboard.measures import rollups
from dashboard.models import Alert, Report, Schedule, Watermark
from dashboard.notices import alerts, outbox, schedules
from deadletters import audit, retention
from deadletters.models import AuditEntry, Batch, Cause, Letter, Rule
from deadletters.rules import running
from evidence import teams
from evidence.models import Attempt, Provider, Run, Step
from tests.deadletters.test_rules import let_them_work, pending
from tests.support import act, text
from tests.teams.company import OURS, THEIRS, record, rule_form, schedule_form

WHY = {"reason": "checked"}


@pytest.fixture
def letters(company):
    return [company.fail(team, f"{team}-run", before=()) for team in (OURS, THEIRS)]


def rule_of(browser, name):
    address = browser.post("/rules/new/", rule_form(name)).url
    browser.post(f"{address}control/", WHY | {"do": "on", "version": 1})
    return Rule.objects.get(name=name, enabled=True)


def test_every_form_of_statement_stays_within_reach(letters, monkeypatch):
    with teams.reaching([OURS]):
        assert Run._base_manager.count() == Letter.objects.all()[:5].count() == 1
        assert len(Run.objects.values("pk").union(Letter.objects.values("run"))) == 1
        assert len(Step.objects.values("run").annotate(n=Count("pk")).filter(n__gt=0)) == 1
        its_steps = Step.objects.filter(run=OuterRef("pk"))
        other_steps = Step.objects.exclude(run=OuterRef("pk"))
        for steps in (other_steps, Step.objects.filter(Q(run=OuterRef("pk")) | Q(position=0))):
            assert not Run.objects.filter(Exists(steps.filter(tool=f"{THEIRS}-mail")))
        assert Run.objects.filter(Exists(its_steps)).count() == 1
        assert Attempt.objects.select_related("step__run").get().step.tool == f"{OURS}-mail"
        assert Run.objects.update(subject="changed") == 1
        assert Letter.objects.filter(run__test=False).update(version=9) == 1
        assert Step.objects.filter(run__test=False).update(intent="changed") == 1
        assert Cause.objects.filter(workflow=f"{THEIRS}-flow")._raw_delete("default") == 0
        monkeypatch.delitem(tables.ROWS, "evidence_provider")
        with pytest.raises(ImproperlyConfigured, match="evidence_provider"):
            Provider.objects.count()


def test_a_filter_by_run_id_finds_only_the_teams_letter(company, letters):
    ours = company.api(OURS, role="operator")
    assert len(ours.get(f"/dead-letters?run_id={OURS}-run").json()["items"]) == 1
    assert ours.get(f"/dead-letters?run_id={THEIRS}-run").json()["items"] == []


def test_names_stay_text_in_the_condition(company, configure):
    name = "50% o'clock \\ {its} %s"
    configure(f"teams.odd.workflows = [{json.dumps(name)}]")
    steps = [{"step_id": "s", "tool": "t", "payload": {}}]
    agent = company.api("odd")
    assert agent.post("/runs", run_id="r", workflow=name, steps=steps).status_code == 201
    assert len(agent.get("/runs/r").json()["steps"]) == 1


def test_a_teams_rule_takes_only_its_letters_whoever_changes_it(company, letters, clock):
    rule = rule_of(company.browser(OURS), "tidy")
    admin = company.browser()
    admin.post(rule.get_absolute_url(), rule_form("tidy") | {"cap": 3})
    admin.post(f"{rule.get_absolute_url()}control/", WHY | {"do": "on", "version": 2})
    clock(minutes=2)
    assert running.forecast(Rule.objects.get()).totals.letters == 1
    let_them_work()
    assert pending() == {f"{THEIRS}-run"} and not audit.verify().problem
    assert "batch.done" in company.browser(OURS).get("/audit/export.csv").getvalue().decode()
    taken = company.browser(THEIRS).post("/rules/new/", rule_form("tidy"))
    assert taken.status_code == 422 and "already exists" in taken.text


def actions_within(team):
    with teams.reaching([team]):
        return set(AuditEntry.objects.values_list("action", flat=True))


def test_a_team_sees_what_others_did_to_its_rule_and_its_schedule(company):
    ours, admin = company.browser(OURS), company.browser()
    rule = rule_of(ours, "tidy").get_absolute_url()
    schedule = ours.post("/reports/schedules/new/", schedule_form(OURS)).url
    admin.post(f"{rule}control/", WHY | {"do": "off"})
    company.browser(OURS, THEIRS).post(f"{rule}control/", WHY | {"do": "remove"})
    admin.post(schedule, schedule_form(OURS) | {"cron": "0 9 * * *"})
    admin.post(f"{schedule}remove/")
    later = {"rule.off", "rule.remove", "schedule.change", "schedule.remove"}
    assert actions_within(OURS) == {"rule.add", "rule.on", "schedule.add", *later}
    assert actions_within(THEIRS) == set()


def test_a_task_that_is_given_a_source_brings_its_entries_along(company):
    admin = company.browser()
    line = json.dumps({"taskId": "t", "workflow": "old", "enqueuedAt": "2020-01-01T00:00:00Z"})

    def upload(**form):
        file = SimpleUploadedFile("tasks.jsonl", line.encode())
        admin.post("/dead-letters/import/", {"file": file, **form}).getvalue()

    upload()
    company.api(role="operator").post(f"/dead-letters/{Letter.objects.get().pk}/discard", WHY)
    upload(source=f"{OURS}-queue")
    assert actions_within(OURS) == {"letter.discard", "letter.attach"}


def test_an_entry_from_before_teams_goes_with_its_run(letters, monkeypatch):
    monkeypatch.setattr(audit, "_name_their_work", lambda entries: None)
    act("discard", f"{OURS}-run")
    assert (actions_within(OURS), actions_within(THEIRS)) == ({"letter.discard"}, set())


def test_a_batch_is_a_teams_only_if_all_its_letters_are(company, letters):
    everyone = company.api(role="operator")
    ours = company.api(OURS, role="operator")
    for chosen, status in [(letters, 404), (letters[:1], 200)]:
        ids = [letter.pk for letter in chosen]
        batch = everyone.post("/batches", action="discard", ids=ids).json()["id"]
        assert ours.get(f"/batches/{batch}").status_code == status


def test_a_team_holds_up_nothing_that_serves_all(company, clock):
    company.fail(OURS, "r", before=())
    rule_of(company.browser(), "for all")
    clock(minutes=2)
    running.apply()
    ours = company.browser(OURS)
    batch = Batch.objects.get().get_absolute_url()
    assert ours.post(f"{batch}control/", WHY | {"do": "pause"}).status_code == 403
    assert 'value="pause"' not in ours.get(batch).text
    assert 'value="pause"' in company.browser().get(batch).text
    assert ours.post(f"/providers/{OURS}-mail/pause/", WHY).status_code == 403
    assert not Provider.objects.filter(paused=True).exists()


def test_each_teams_channels_get_its_alerts_and_reports(company, letters, mail_server):
    company.setup("alerts.mail_to = ['all@example.com']", mail=mail_server.url)

    def sent():
        alerts.watch()
        mail_server.envelopes.clear()
        outbox.send_due()
        mails = {}
        for mail in mail_server.messages:
            parts = [part.get_content() for part in mail.walk() if not part.is_multipart()]
            mails[mail["To"]] = mails.get(mail["To"], "") + mail["Subject"] + "".join(parts)
        return {to: [t for t in (OURS, THEIRS) if f"{t}-flow" in mails[to]] for to in mails}

    ours, theirs = f"{OURS}@example.com", f"{THEIRS}@example.com"
    assert sent() == {"all@example.com": [OURS, THEIRS], ours: [OURS], theirs: [THEIRS]}
    company.browser(OURS).post("/reports/schedules/new/", schedule_form(OURS))
    schedules.send_now(Schedule.objects.get(), actor=company.user().actor("page"))
    assert sent() == {f"{OURS}-lead@example.com": [OURS]}
    assert Report.objects.earliest("pk").facts["open"] == 1  # two are due just before eight
    company.browser(THEIRS).post("/alerts/test/")
    assert sent() == {theirs: []}
    act("discard", f"{OURS}-run")
    assert sent() == {"all@example.com": [OURS], ours: [OURS]}
    assert f"mail ({THEIRS})" in company.browser().get("/alerts/").text
    company.setup(teams=[OURS], mail=mail_server.url)
    assert sent() == {} and not Alert.objects.filter(team=THEIRS, closed_at=None).exists()


def test_an_upload_takes_only_the_teams_own_records(company):
    lines = "\n".join(json.dumps(record(team)) for team in (OURS, THEIRS))
    file = SimpleUploadedFile("failures.jsonl", lines.encode())
    page = company.browser(OURS).post("/dead-letters/import/", {"file": file}).getvalue().decode()
    assert "1 added" in page and "is not a source of your team" in page
    assert Run.objects.get().source == f"{OURS}-queue"
    file = SimpleUploadedFile("failures.jsonl", json.dumps(record(OURS, source="")).encode())
    page = company.browser(OURS).post("/dead-letters/import/", {"file": file}).getvalue().decode()
    assert f"It names no source. Those of your team: {OURS}-queue." in page


@pytest.mark.parametrize("left", [[THEIRS], []])
def test_whoever_was_in_a_removed_team_reaches_nothing(company, letters, left):
    browser, token = company.browser(OURS), company.api(OURS, role="operator")
    agent = company.api(OURS)
    company.setup(teams=left)
    page = text(browser.get("/dead-letters/"))
    assert "-run" not in page and f"nixie.toml no longer has your team {OURS}" in page
    assert token.get("/dead-letters").json()["items"] == []
    assert browser.post("/rules/new/", rule_form("mine")).status_code == 403
    assert browser.post("/reports/schedules/new/", schedule_form(OURS)).status_code == 403
    assert len(company.api(role="operator").get("/dead-letters").json()["items"]) == 2
    refused = agent.post("/runs", run_id="new", workflow=f"{OURS}-flow", open=True)
    assert refused.json() == {"detail": "None of your teams is in nixie.toml any more."}


def test_what_two_teams_made_stays_with_the_one_that_is_left(company, letters, clock):
    both, ours = company.browser(OURS, THEIRS), company.browser(OURS)
    rule = rule_of(both, "tidy").get_absolute_url()
    schedule = both.post("/reports/schedules/new/", schedule_form(OURS)).url
    earlier_report = both.post(f"{schedule}send/").url
    assert ours.get(rule).status_code == ours.get(schedule).status_code == 404
    company.setup(teams=[OURS])
    clock(minutes=2)
    let_them_work()
    assert pending() == {f"{THEIRS}-run"}
    assert ours.get(rule).status_code == 200
    assert {"rule.add", "schedule.add"} <= actions_within(OURS)
    assert ours.get(ours.post(f"{schedule}send/").url).status_code == 200
    assert ours.get(earlier_report).status_code == 404


def test_a_removed_teams_schedule_does_not_report_that_all_is_well(company, letters, clock):
    company.browser(OURS).post("/reports/schedules/new/", schedule_form(OURS))
    company.setup(teams=[THEIRS])
    Watermark.objects.all().delete()
    clock(days=1, minutes=5)
    rollups.roll_up()
    schedules.report_due()
    admin = company.browser()
    address = Schedule.objects.get().get_absolute_url()
    assert admin.post(f"{address}send/").status_code == 409
    assert admin.get(f"{address}preview/").status_code == 409
    assert not Report.objects.exists()
    assert "makes no report" in text(admin.get(address))
    company.setup()
    schedules.report_due()
    assert Report.objects.earliest("pk").facts["open"] == 1  # two are due just before eight


def test_a_team_keeps_the_entries_of_a_run_that_retention_removes(company, letters, clock):
    company.api(OURS).post("/dead-letters", record(OURS, executionTrace={"completedSteps": []}))
    for letter in Letter.objects.all():
        company.api(role="operator").post(f"/dead-letters/{letter.pk}/discard", WHY)
    company.setup("retention.runs = 60")
    clock(minutes=2)
    retention.sweep()
    assert not Run.objects.exists()
    log = company.browser(OURS).get("/audit/export.csv").getvalue().decode()
    assert f"{OURS}-run" in log and f"{OURS}-task" in log and THEIRS not in log


def test_the_pages_say_what_is_true_for_a_team(company, configure):
    configure("alerts.apprise_env = ['CHAT']\nteams.quiet.workflows = ['nightly']")
    browser = company.browser("quiet")
    overview, alerts_page = text(browser.get("/")), text(browser.get("/alerts/"))
    assert "Nobody is alerted" not in overview and "Your team is not alerted" in overview
    assert "only on this page" not in alerts_page
    assert "--team quiet" in overview and '"workflow": "nightly"' in overview
    for address, words in {
        "/search/?q=ann@example.com": "Only the work of quiet is searched",
        "/sources/": "No source is configured for your team",
        "/reports/last-day/": "for quiet",
    }.items():
        assert words in text(browser.get(address))
