import csv
import io
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from dashboard.measures.rollups import roll_up
from dashboard.models import Delivery, Report, Schedule, Watermark
from dashboard.notices import outbox, reports, schedules
from deadletters import audit
from deadletters.models import AuditEntry
from evidence import Rejected
from evidence.errors import Conflict
from tests.servers import DROP
from tests.support import ANA, BEN, act, drain, resolve, text
from tests.world import LOST


@pytest.fixture
def shift(world, mail_server, clock):
    """A schedule, and a shift's work."""
    world.setup(f'mail = {{ url = "{mail_server.url}", sender = "nixie@example.com" }}')
    schedule = Schedule(name="Night", recipients="a@example.com; b@example.com")
    schedules.save(schedule, actor=ANA)
    world.outage(3, "charge", "mail", how=Rejected("=SUM(A1) <script>"))
    world.fail("lost", "mail", how=LOST)
    world.fail("trial", "mail", how=LOST, test=True)
    act("replay", "r0"), act("replay", "r1"), act("discard", "r2", actor=BEN), drain()
    clock(minutes=2)
    roll_up()
    return Schedule.objects.get()


def command(*arguments):
    call_command("report", *arguments, stdout=(out := io.StringIO()))
    return " ".join(out.getvalue().split())


def test_the_command_prints_the_last_day(shift):
    report = command()
    for line in (
        "4 came in. 3 settled: ",
        "1 still open, 1 in doubt.",
        "ana replayed 2 ben discarded 1",
        "New causes 3 × Refused by the provider in shop › mail",
        "Open doubt lost, for 2 min",
        "Letters in 4 0 Letters settled 3 0",
        audit.head()[1],
    ):
        assert line in report
    assert "trial" not in report and not Report.objects.exists()


def test_it_goes_out_as_text_and_html_with_a_csv_and_is_kept(shift, mail_server, signed_in):
    assert command("Night", "--send") == "Sent to a@example.com, b@example.com."
    outbox.send_due()
    (mail,) = mail_server.messages
    assert mail["Subject"] == "[Nixie] Night: 4 in, 3 settled, 1 open"
    assert "ana replayed 2" in mail.get_body("plain").get_content()
    html = mail.get_body("html").get_content()
    assert "<b>ana</b> replayed" in html and "<script" not in html
    (table,) = mail.iter_attachments()
    rows = list(csv.DictReader(io.StringIO(table.get_content().lstrip("\ufeff"))))
    assert [row["run_id"] for row in rows][:1] == ["lost"] and len(rows) == 4
    assert rows[1]["error_message"].startswith("'=")
    page = signed_in("vi", "viewer").get(Report.objects.get().get_absolute_url())
    assert "4 came in" in text(page) and 'data-figure="{' in page.text


@pytest.mark.parametrize(
    ("reply", "state"), [("451 Later", "Sent"), (DROP, "May not have arrived")]
)
def test_a_report_is_retried_only_if_it_certainly_did_not_go(
    shift, mail_server, clock, signed_in, reply, state
):
    mail_server.script("dot", reply)
    signed_in().post(f"{shift.get_absolute_url()}send/")
    for _ in range(3):
        outbox.send_due()
        clock(minutes=1)
    assert len(mail_server.messages) == 1
    assert f"Night {state}" in text(signed_in().get("/reports/"))


def test_a_filter_narrows_it(shift):
    shift.provider = "payments"
    assert schedules.preview(shift).facts["came_in"] == 0


def test_facts_hold_codes(shift):
    facts = schedules.preview(shift).facts
    assert facts["acts"][0] == {"who": "ana", "did": "replayed", "count": 2}
    assert facts["settled_as"] == {"replayed": 2, "discarded": 1}
    assert list(facts["causes"]) == ["top", "new"]
    assert list(facts["letters"]) == ["in_doubt", "oldest"]


def test_a_report_that_was_stored_in_words_reads_the_same_after_migrating(db):
    verbs = [
        "replayed",
        "gave a verdict on",
        "cleared the doubt of",
        "compensated",
        "discarded",
        "restored",
    ]
    cause = {"count": 3, "name": "Refused", "about": "no", "path": "/causes/1/"}
    letter = {"waited": 120, "name": "r1", "about": "Lost", "path": "/dead-letters/1/"}
    report = reports.last_day()
    report.facts |= {
        "settled": 3,
        "settled_as": {"replayed": 2, "resolved": 1},
        "acts": [{"who": "ana", "did": verb, "count": 1} for verb in verbs],
        "causes": {"Top causes": [cause], "New causes": []},
        "letters": {"Open doubt": [], "The oldest letters": [letter]},
    }
    report.save()
    in_words = report.facts

    loader = MigrationExecutor(connection).loader
    (operation,) = loader.get_migration("dashboard", "0003_report_codes").operations
    apps = loader.project_state(("dashboard", "0002_broker")).apps
    for _ in range(2):
        operation.code(apps, None)
        shown = " ".join(reports.as_text(Report.objects.get()).split())
        assert "3 settled: 2 replayed, 1 resolved." in shown
        assert " ".join(f"ana {verb} 1" for verb in verbs) in shown
        assert "Top causes 3 × Refused" in shown
        assert "New causes None. Open doubt None. The oldest letters r1" in shown

    operation.reverse_code(apps, None)
    assert Report.objects.get().facts == in_words


def test_a_replay_is_settled_only_once_it_has_worked_and_every_table_agrees(shift, world):
    for run_id in ("again", "under-way"):
        world.fail(run_id, "mail", how=Rejected("no"))
    world.script("mail", Rejected("no"))
    act("replay", "again")
    drain()
    act("replay", "under-way")
    resolve("lost", "accepted", actor=BEN, result={"id": "1"})
    facts = reports.last_day().facts
    assert facts["settled_as"] == {"replayed": 2, "discarded": 1, "resolved": 1}
    assert sum(act["count"] for act in facts["acts"]) == facts["settled"] == 4
    report = command()
    assert "1 replay failed again. 1 replay under way. 1 still open" in report
    assert "7 came in" in report and "Letters in 7 0 Letters settled 4 0" in report
    assert "ben resolved 1" in report


@pytest.mark.parametrize(
    "typed",
    [
        'Ana Ruiz <a@example.com>, "Doe, Jo" <b@example.com>; c@example.com d@example.com',
        'Ana Ruiz <a@example.com>;\r\n"Doe, Jo" <b@example.com>\r\nc@example.com,d@example.com,',
    ],
)
def test_recipients_may_have_names(shift, mail_server, typed):
    shift.recipients = typed
    for _ in range(2):  # what is stored reads the same when it is saved again
        schedules.save(shift, actor=ANA)
    command("Night", "--send")
    assert mail_server.envelopes[0].rcpt_tos == [f"{name}@example.com" for name in "abcd"]
    assert mail_server.messages[0]["To"].addresses[1].display_name == "Doe, Jo"


def test_a_refused_recipient_shows_on_its_report_and_fails_no_channel(
    shift, mail_server, signed_in
):
    client = signed_in()
    mail_server.script("b@example.com", "550 No such user", "550 No such user")
    assert command("Night", "--send") == "Sent to a@example.com."
    mail_server.script("a@example.com", "550 Gone")
    with pytest.raises(Conflict, match="550"):
        command("Night", "--send")
    to_some, to_none = [
        text(client.get(r.get_absolute_url())) for r in Report.objects.order_by("pk")
    ]
    assert "Not sent to all" in to_some and "refused b@example.com : 550 No such user" in to_some
    assert "Night Not sent" in to_none and "550 Gone" in to_none
    assert not Delivery.objects.exclude(due_at=None).exists()
    assert "is failing" not in text(client.get("/"))


def test_a_failure_that_nothing_will_try_again_can_be_dismissed(shift, mail_server, signed_in):
    client = signed_in()
    for _ in range(2):
        mail_server.script("dot", DROP)
        client.post(f"{shift.get_absolute_url()}send/")
        outbox.send_due()
        assert "mail is failing" in text(client.get("/"))
        address = f"/alerts/failures/{Delivery.objects.last().pk}/dismiss/"
        assert address in client.get("/alerts/").text
        assert signed_in("vi", "viewer").post(address).status_code == 403
        client.post(address)
        assert "is failing" not in text(client.get("/"))


def due(moment):
    Watermark.objects.update_or_create(pk=1, defaults={"until": moment})
    with time_machine.travel(moment):
        schedules.report_due()


def periods():
    return list(Report.objects.order_by("pk").values_list("since", "until"))


@pytest.mark.parametrize(
    ("start", "hours"),
    [
        (datetime(2026, 10, 23, 0, 30, tzinfo=UTC), [24, 24, 25]),  # 02:30 comes twice
        (datetime(2026, 3, 27, 1, 30, tzinfo=UTC), [24, 23.5, 23.5]),  # and not at all
    ],
)
def test_each_day_is_reported_once_across_a_clock_change(db, start, hours):
    Schedule.objects.create(name="a", cron="30 2 * * *", zone="Europe/Madrid", reported_until=start)
    for step in range(74 * 2):
        due(start + timedelta(minutes=30 * step))
    due(start)  # a clock that is set back
    assert [(until - since) / timedelta(hours=1) for since, until in periods()] == hours


@pytest.mark.parametrize("change", [{"cron": "0 * * * *"}, {"zone": "Asia/Tokyo"}])
def test_new_times_hold_from_the_edit_on_and_leave_no_gap(db, change):
    start = datetime(2026, 5, 1, 8, tzinfo=UTC)
    schedule = Schedule.objects.create(name="a", reported_until=start)
    edited_at = start + timedelta(hours=20, minutes=30)
    vars(schedule).update(change)
    with time_machine.travel(edited_at):
        schedules.save(schedule, actor=ANA)
    due(edited_at + timedelta(minutes=1))
    assert periods() == []
    first_end = schedules.next_ends(Schedule.objects.get())[0]
    due(first_end)
    assert periods() == [(start, first_end)] and first_end > edited_at


def test_two_schedulers_catch_up_what_was_missed_once_and_without_a_gap(db):
    start = datetime(2026, 5, 1, 8, tzinfo=UTC)
    Schedule.objects.create(name="a", reported_until=start)
    Watermark.objects.create(until=start + timedelta(days=10, hours=1))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: (schedules.report_due(), connection.close()), range(4)))
    days = [((since - start).days, (until - start).days) for since, until in periods()]
    assert days == [(0, 4), (4, 5), (5, 6), (6, 7), (7, 8), (8, 9), (9, 10)]


def test_schedules_are_set_on_a_page_and_a_mistake_is_named(signed_in):
    client = signed_in()
    form = {
        "name": "Day",
        "cron": "0 8 * * 1-5",
        "zone": "Asia/Tokyo",
        "recipients": "a@example.com",
    }
    for field, wrong in [
        ("cron", "daily"),
        ("cron", "0 0 30 2 *"),
        ("zone", "Mars"),
        ("recipients", "ana"),
    ]:
        page = client.post("/reports/schedules/new/", form | {field: wrong})
        assert (page.status_code, list(page.context["form"].errors)) == (422, [field])
    address = client.post("/reports/schedules/new/", form).url
    client.post(address, form | {"cron": "0 9 * * *"})
    assert "0 came in" in text(client.get(f"{address}preview/"))
    assert "[mail] table" in client.post(f"{address}send/").text
    client.post(f"{address}remove/")
    done = AuditEntry.objects.filter(actor="ana").order_by("pk").values_list("action", flat=True)
    assert list(done) == ["schedule.add", "schedule.change", "schedule.remove"]
    pk = address.split("/")[-2]
    assert set(done.values_list("target", flat=True)) == {f"schedule {pk}"}
