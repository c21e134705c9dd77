"""Real processes, and nobody at the desk."""

from datetime import timedelta

from django.db import connection, transaction
from django.utils.timezone import now

from dashboard.measures.series import Span, overall
from dashboard.models import Report, Schedule
from deadletters.models import Letter, Rule
from deadletters.rules import editing
from evidence import start_run
from evidence.models import Heartbeat, Run
from tests.servers import Reply
from tests.support import ANA, until


def test_an_outage_alerts_once_and_drains_with_no_click(
    db, configure, stack, mail_server, web_server
):
    down, sent = True, []

    def answer(request):
        if request.path == "/texts" and down:
            return Reply(429)
        sent.append(request.key)
        return Reply(200, {"id": "1"})

    web_server.answer = answer
    configure(f"""
        mail = {{ url = "{mail_server.url}", sender = "nixie@example.com" }}
        alerts.mail_to = ["ops@example.com"]
        tools.charge = {{ kind = "http", url = "{web_server.url}/charges" }}
        [tools.text]
        kind = "http"
        url = "{web_server.url}/texts"
        max_attempts = 1
        breaker_threshold = 3
        breaker_cooldown = 1
    """)
    editing.save(rule := Rule(name="When it is back", provider="text"), actor=ANA)
    editing.switch_on(rule.pk, version=1, actor=ANA, reason="safe")
    steps = [{"step_id": name, "tool": name, "payload": {}} for name in ("charge", "text")]
    for number in range(40):
        start_run(f"r{number}", "shop", steps=steps)
    stack.start(parts=["worker", "scheduler"])
    until(lambda: mail_server.messages and Letter.objects.count() >= 40)
    down = False
    until(lambda: len(mail_server.messages) == 2, 90)
    until(lambda: Run.objects.filter(status="succeeded").count() == 40)
    title = "Calls to text are failing"
    assert [m["Subject"] for m in mail_server.messages] == [
        f"[Nixie] {title}",
        f"[Nixie] Over: {title}",
    ]
    assert len(sent) == len(set(sent)) == 80


def test_the_queue_is_measured_and_reports_go_out_with_no_worker(db, configure, stack, mail_server):
    configure(f'mail = {{ url = "{mail_server.url}", sender = "nixie@example.com" }}')
    long_ago = now() - timedelta(days=366)
    Schedule.objects.create(
        name="Missed", cron="0 0 1 1 *", recipients="a@example.com", reported_until=long_ago
    )
    start_run("r", "shop", steps=[{"step_id": "s", "tool": "mail", "payload": {}}])
    stack.start(parts=["scheduler"])
    until(lambda: mail_server.messages, 60)
    assert Report.objects.exists()
    assert overall(Span.latest("1h"))["queue_age"] > 0


def test_the_scheduler_ends_when_the_signal_comes_in_the_middle_of_a_query(db, stack):
    def a_query_waits_for_this_one():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            )
            return cursor.rowcount

    stack.start(parts=["scheduler"])
    with transaction.atomic():
        Heartbeat.objects.select_for_update().get()
        until(a_query_waits_for_this_one)
        stack.scheduler.terminate()
    assert stack.scheduler.wait(30) == 0
    assert not Heartbeat.objects.exists()
