"""An alert follows an incident, which begins, ends on evidence, and can begin again."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.measures import rollups
from dashboard.measures.definitions import MEASURES
from dashboard.measures.series import Span, overall, series
from dashboard.models import Alert, Rollup
from dashboard.notices import alerts
from deadletters.models import AuditEntry, Cause, Letter
from evidence import Rejected, Retryable, Unknown, heartbeats, start_run
from evidence.engine.kinds import carry
from evidence.engine.worker import Worker
from evidence.models import Heartbeat, Run
from tests.servers import Reply
from tests.support import act, drain, text

NO = Rejected("no")
BUSY = Retryable("busy")
FAILING = "Calls to mail are failing"


@pytest.mark.parametrize("how", [BUSY, NO])
def test_it_is_not_over_while_the_last_replay_is_under_way(world, told, how):
    world.setup(mail={"breaker_threshold": 0}, toml=told.toml)
    world.outage(1, "mail", how=how)
    (title,) = told()
    world.down["mail"] = how
    act("replay", "r0")
    assert told() == []
    drain()
    assert told() == []
    world.down.clear()
    act("replay", "r0")
    assert told() == []
    drain()
    assert told() == [f"Over: {title}"]


def test_a_failed_compensation_is_not_over_while_it_is_tried_again(world, told, clock):
    world.fail("r", "charge", "mail", how=NO)
    told()
    said = []
    for refund in (NO, NO, None):
        world.script("refund", refund)
        act("compensate", "r")
        assert told() == []
        drain()
        said.append([subject for subject in told() if "compensation" in subject])
        clock(minutes=6)
    title = "A compensation failed"
    assert said == [[title], [f"Update: {title}"], [f"Over: {title}"]]


def test_late_steps_are_not_over_while_one_is_tried_again(world, told, clock):
    world.start("r", "mail")
    clock(minutes=31)
    assert told() == ["Steps are left waiting"]
    (executor,) = Worker(1).claim("", 1)
    assert told() == []
    carry(executor)
    assert told() == ["Over: Steps are left waiting"]


def test_discarding_an_outages_letters_does_not_show_that_it_is_over(world, told, signed_in):
    world.outage(2, "mail", how=BUSY)
    assert told() == [FAILING]
    act("discard", "r0")
    act("discard", "r1")
    assert told() == []
    assert "Not known to be over" in text(signed_in().get("/alerts/"))
    world.outage(1, "mail", how=BUSY, prefix="again")
    assert told() == [FAILING]
    assert told() == []


def test_an_outage_keeps_its_title_by_which_a_pager_closes_it(world, told, signed_in):
    world.outage(1, "mail", how=BUSY)
    assert told() == [FAILING]
    world.start("later", "mail")
    drain()
    assert told() == []
    shown = text(signed_in().get("/alerts/"))
    assert "It has accepted a call since its last failure. Letters to review: 1." in shown
    act("discard", "r0")
    assert told() == [f"Over: {FAILING}"]


def test_a_failure_that_nothing_follows_lapses_and_says_what_is_not_known(
    world, told, clock, mail_server
):
    world.fail("r", "mail", how=Unknown("timed out"))
    assert told() == [FAILING]
    act("discard", "r")
    assert told() == []
    clock(minutes=61)
    assert told() == [f"Over: {FAILING}"]
    assert "whether it is back is not known" in mail_server.messages[-1].get_content()
    assert told() == []


def test_an_outage_of_503s_is_one_alert_that_counts_what_its_link_shows(
    world, told, web_server, signed_in, clock
):
    web_server.answer = lambda request: Reply(503 if request.path == "/bank" else 200)
    bank = f'kind = "http", provider = "bank", url = "{web_server.url}/bank"'
    world.setup(f"""
        {told.toml}
        tools.wire = {{ {bank}, breaker_threshold = 4 }}
        tools.keyed = {{ {bank}, effect = "idempotent" }}
    """)

    def start(run_id, tool):
        start_run(run_id, f"flow-{run_id}", steps=[{"step_id": "s", "tool": tool, "payload": {}}])
        drain(skip_backoff=False)

    said = []
    for run_id, tool in zip("abcde", ["wire", "wire", "wire", "keyed", "wire"], strict=True):
        start(run_id, tool)
        said += told()
    assert said == ["Calls to bank are failing"]
    alert = Alert.objects.get()
    assert "Letters to review: 4. With effects: 0. In doubt: 3." in alert.text
    assert "Runs that wait for it: 1." in alert.text
    assert len(signed_in().get(alert.path).context["page"].items) == 4
    clock(minutes=31)
    assert told() == ["Update: Calls to bank are failing"]


def test_an_outage_without_letters_counts_the_runs_that_wait(world, told, signed_in):
    world.setup(told.toml, pay={"breaker_threshold": 2})
    world.down["pay"] = Unknown("HTTP 503")
    for run_id in "ab":
        world.start(run_id, "pay")
    drain(skip_backoff=False)
    assert told() == ["Calls to pay are failing"]
    alert = Alert.objects.get()
    assert alert.text == "Its breaker is open. Runs that wait for it: 2."
    assert len(signed_in().get(alert.path).context["page"].items) == 2


@pytest.fixture
def worker(told, monkeypatch):
    """`worker(pid, **duties)` starts one's heartbeat. No other worker is known."""
    Heartbeat.objects.all().delete()
    monkeypatch.setattr(heartbeats, "EVERY", 0)

    def start(pid, **duties):
        with monkeypatch.context() as patch:
            patch.setattr(heartbeats.os, "getpid", lambda: pid)
            writer = heartbeats.HeartbeatWriter("worker", **duties)
        writer.beat()
        return writer

    return start


def kill(pid):
    Heartbeat.objects.filter(name__endswith=f" {pid}").update(seen_at=Now() - timedelta(minutes=1))


def after_a_minute(told, clock):
    assert told() == []
    clock(seconds=61)
    return told()


def test_one_dead_worker_of_two_shows_until_another_takes_its_place(worker, told, clock, signed_in):
    survivor = worker(1)
    for dying, successor in [(2, 3), (3, 4)]:
        worker(dying)
        kill(dying)
        survivor.beat()
        assert "1 worker alive, 1 silent" in text(signed_in().get("/"))
        assert after_a_minute(told, clock) == ["A worker is missing"]
        worker(9, tools=["mail"]).leave()  # one with other duties is no successor
        assert told() == []
        worker(successor)
        assert told() == ["Over: A worker is missing"]


def test_a_quick_restart_or_a_clean_stop_is_no_dead_worker(worker, told, clock):
    worker(1)
    worker(2).leave()
    restarted = worker(3)
    kill(1)
    restarted.beat()
    assert after_a_minute(told, clock) == []


def test_an_operator_says_that_a_worker_is_not_coming_back(worker, told, clock, signed_in):
    worker(1).leave()
    worker(2)
    Heartbeat.objects.create(name="worker old 7", role="worker", seen_at=Now())
    kill(7)
    assert after_a_minute(told, clock) == ["A worker is missing"]
    assert signed_in("vi", "viewer").post("/workers/forget/").status_code == 403
    for name in [*Heartbeat.objects.values_list("name", flat=True), "worker old 7"]:
        signed_in().post("/workers/forget/", {"name": name})
    assert told() == ["Over: A worker is missing"]
    assert AuditEntry.objects.filter(action="worker.forget").count() == 1


@pytest.mark.parametrize(
    ("duties", "lacking"),
    [
        ([{"tools": ["charge"]}], "tool mail"),
        ([{"workflows": ["desk"]}], "workflow shop"),
        ([{"workflows": ["desk"]}, {"workflows": ["shop"], "tools": ["charge"]}], "tool mail"),
    ],
)
def test_work_that_no_worker_takes_shows(world, worker, told, clock, signed_in, duties, lacking):
    for pid, limits in enumerate(duties):
        worker(pid, **limits)
    world.start("r", "mail")
    carry(*Worker(1, tools=["charge"]).claim("", 1))
    assert f"No worker takes the {lacking}. 1 run waits" in text(signed_in().get("/"))
    assert after_a_minute(told, clock) == ["A worker is missing"]
    assert lacking in Alert.objects.get().text
    worker(9)
    assert told() == ["Over: A worker is missing"]


def all_different(count, first=0):
    """So many letters, each with a cause of its own."""
    numbers = range(first, first + count)
    now = timezone.now()
    runs = [Run(run_id=f"d{n}", workflow="shop", status="dead", ended_at=now) for n in numbers]
    causes = [Cause(fingerprint=str(n), workflow="shop", reason="rejected") for n in numbers]
    Run.objects.bulk_create(runs)
    Cause.objects.bulk_create(causes)
    Letter.objects.bulk_create(
        Letter(run=run, cause=cause, reason="rejected")
        for run, cause in zip(runs, causes, strict=True)
    )


def test_errors_that_are_all_different_cost_a_bounded_number_of_rows(world, clock, api):
    for turn in range(4):
        all_different(100, first=100 * turn)
        clock(seconds=15)
        rollups.roll_up()
    world.outage(rollups.LARGE, "mail", how=NO)
    clock(seconds=15)
    rollups.roll_up()

    cells = Rollup.objects.values_list("grain", "measure", "start")
    assert max(map(list(cells).count, set(cells))) <= rollups.MOST_LINES + 2
    assert overall(Span.latest("1h"))["letters_in"] == 405
    lines = series(MEASURES["letters_in"], Span.latest("1h")).lines
    assert "shop › mail: rejected" in [line.name for line in lines]
    assert lines[-1].name == "Others"
    assert len({line.name for line in lines}) == len(lines)
    metrics = api("viewer").client.get("/metrics").text
    assert metrics.count("\nnixie_backlog{") <= rollups.MOST_LINES + 2

    with CaptureQueriesContext(connection) as queries:
        alerts.watch()
    assert max(len(query["sql"]) for query in queries) < 3000  # no list of all causes
    assert "Causes: 391. Letters to review: 391." in Alert.objects.get(key="more causes").text
