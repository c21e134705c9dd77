"""A small history, written row by row, whose figures are worked out by hand below."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from dashboard.measures import rollups
from dashboard.measures.charts import charts
from dashboard.measures.definitions import MEASURES
from dashboard.measures.series import RANGES, Span, overall, series
from dashboard.models import Rollup
from deadletters.models import Cause, Letter
from evidence import Retryable, start_run
from evidence.engine.kinds import carry
from evidence.engine.worker import Worker
from evidence.models import Attempt, Run, Step
from tests.support import drain, text

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC)


def at(seconds):
    return None if seconds is None else NOON + timedelta(seconds=seconds)


def run(name, workflow="shop", waiting=None, **fields):
    state = {"status": "dead", "ended_at": NOON}
    if waiting is not None:
        state = {"due_at": NOON, "waiting_since": at(waiting), "lane": "mail"}
    return Run.objects.create(run_id=name, workflow=workflow, **state, **fields)


def step(run, tool, *calls, decided=None, made=0, closed=None, prompt=""):
    """`calls` are the second at which each ended, its outcome and perhaps its code."""
    place = run.steps.count()
    row = run.steps.create(
        position=place,
        step_id=f"s{place}",
        idempotency_key=f"{run}:{place}",
        tool=tool,
        provider=tool,
        decided_at=at(decided),
        created_at=at(made),
        prompt_version=prompt,
        first_called_at=at(calls[0][0]) if calls else None,
        closed_at=at(closed),
        status="pending" if closed is None else "accepted",
    )
    for number, (second, outcome, *code) in enumerate(calls):
        times = dict.fromkeys(["started_at", "deadline", "ended_at"], at(second))
        row.evidence.create(
            number=number, retry=number > 0, outcome=outcome, code="".join(code), **times
        )
    return row


def letter(step, reason, arrived, settled=None):
    facts = {
        "workflow": step.run.workflow,
        "tool": step.tool,
        "provider": step.tool,
        "reason": reason,
    }
    cause = Cause.objects.get_or_create(fingerprint=f"{reason}{step.tool}", defaults=facts)[0]
    status = "pending_review" if settled is None else "discarded"
    times = {"arrived_at": at(arrived), "settled_at": at(settled)}
    Letter.objects.create(
        run=step.run, step=step, cause=cause, reason=reason, status=status, **times
    )


@pytest.fixture
def history(db):
    with time_machine.travel(NOON, tick=False) as clock:
        a, b, c, d = run("a"), run("b"), run("c", "desk"), run("d", "desk")
        step(
            a,
            "mail",
            (10, "retryable"),
            (20, "retryable"),
            (40, "accepted"),
            decided=2,
            made=4,
            closed=40,
        )
        doubted = step(b, "mail", (30, "unknown"), decided=0, made=6)
        letter(doubted, "unknown_outcome", 30)
        step(c, "model", (15, "retryable", "schema"), (25, "accepted"), closed=25, prompt="v8")
        letter(step(c, "mail"), "invalid_action", 26, settled=146)
        step(d, "model", (130, "accepted"), closed=132, prompt="v7")
        letter(step(d, "mail"), "invalid_action", 135, settled=165)
        run("young", waiting=175), run("old", waiting=-420)
        ignored = run("test", waiting=-9000, test=True)
        letter(step(ignored, "mail", (9, "unknown"), decided=-900, closed=50), "unknown_outcome", 9)
        clock.shift(180)
        rollups.roll_up()
        clock.shift(1)
        Run.objects.filter(run_id="young").delete()
        rollups.roll_up()  # a second sample, which counts nothing else again
        yield clock


def lines(name, **filters):
    """The minutes 12:00 to 12:03 of each line that has anything."""
    found = series(MEASURES[name], Span(NOON, at(240), 60, **filters)).lines
    return {line.name: line.values for line in found if any(line.values)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "enqueue_time",
            {"Mean": [(2 + 6) / 2, None, None, None], "Longest": [6, None, None, None]},
        ),
        ("evidence_time", {"Mean": [(30 + 10) / 2, None, 2, None], "Longest": [30, None, 2, None]}),
        ("queue_age", {"Oldest": [None, None, None, 601]}),
        (
            "waiting_steps",
            {"Under 10 s": [None, None, None, 0.5], "Under 1 h": [None, None, None, 1]},
        ),
        ("retry_rate", {"mail": [100 * 2 / 4, None, None, None], "model": [50, None, 0, None]}),
        ("unknown_share", {"mail": [100 * 1 / 4, None, None, None]}),
        ("invalid_actions", {"mail · v8": [1, None, None, 0], "mail · v7": [None, None, 1, 0]}),
        ("invalid_outputs", {"model · v8": [1, None, None, 0]}),
        (
            "letters_in",
            {
                "shop › mail: unknown_outcome": [1, None, None, 0],
                "desk › mail: invalid_action": [1, None, 1, 0],
            },
        ),
        ("letters_out", {"desk › mail: invalid_action": [None, None, 2, 0]}),
        ("backlog", {"shop › mail: unknown_outcome": [None, None, None, 1]}),
        (
            "settle_time",
            {"Mean": [None, None, (120 + 30) / 2, None], "Longest": [None, None, 120, None]},
        ),
    ],
)
def test_each_measure(history, name, expected):
    assert lines(name) == expected


def test_filters_and_every_range_agree_and_outlive_the_rows(history):
    for model in (Letter, Attempt, Step, Run):
        model.objects.all().delete()
    assert list(lines("retry_rate", workflow="desk")) == ["model"]
    assert list(lines("retry_rate", provider="mail")) == ["mail"]
    assert lines("retry_rate", workflow="desk", provider="mail") == {}
    for name in RANGES:
        assert overall(Span.latest(name))["retry_rate"] == pytest.approx(100 * 3 / 7)
    history.shift(timedelta(days=20))
    rollups.thin_out()
    with CaptureQueriesContext(connection) as queries:
        assert overall(Span.latest("30d"))["letters_in"] == 3
    assert all("dashboard_rollup" in query["sql"] for query in queries)


@pytest.mark.parametrize(("first", "end"), [(0, 180), (1, 179), (59, 121), (60, 150), (10, 70)])
def test_a_period_counts_each_of_its_minutes_once(db, first, end):
    minutes = range(-5, 185)
    rollups.add(Rollup(measure="letters_in", start=at(60 * n), count=100 + n) for n in minutes)
    with time_machine.travel(at(4 * 3600)):
        span = Span.between(at(60 * first), at(60 * end), points=1)
    assert overall(span)["letters_in"] == sum(100 + n for n in range(first, end))


def test_a_point_leads_to_its_rows(history, signed_in):
    viewer = signed_in("vi", "viewer")
    figure = json.loads(charts(Span(NOON, at(240), 60), "retry_rate")[0].figure)
    assert figure["data"][0]["y"] == [50, None, None, None]
    page = viewer.get(f"{figure['layout']['meta'][0]}&{figure['data'][0]['meta']}")
    assert [(row.its_run, row.its_value) for row in page.context["page"].items] == [
        ("b", 0),
        ("a", 1),
        ("a", 1),
        ("a", 0),
    ]
    assert "old 10 min" in text(viewer.get("/measures/queue_age/rows/"))
    then = viewer.get("/measures/backlog/rows/", {"until": at(140).isoformat()})
    assert [row.its_run for row in then.context["page"].items] == ["d", "c", "b"]
    assert "50% 50%" in text(viewer.get("/measures/retry_rate/?range=1h"))
    for name in MEASURES:
        for end in ("", "rows/"):
            assert viewer.get(f"/measures/{name}/{end}").status_code == 200


def behind(client, link):
    return client.get(link).context["page"].items


@pytest.mark.parametrize("name", ["queue_age", "waiting_steps"])
def test_a_past_point_of_the_queue_opens_the_runs_that_waited_then(history, signed_in, name):
    Run.objects.filter(run_id="old").update(waiting_since=None)
    history.shift(timedelta(days=5))
    run("today", waiting=0)
    rollups.roll_up()
    rollups.thin_out()
    table = dict(charts(Span.between(NOON, at(7200), points=2), name)[0].table)
    rows = [row for value, link in table[NOON] if value for row in behind(signed_in(), link)]
    assert {row.its_run: row.its_value for row in rows} == {"old": 601, "young": 5}


def test_a_point_of_the_backlog_has_the_letters_that_came_and_went_in_it(history, signed_in):
    ((_, link),) = dict(charts(Span(NOON, at(240), 240), "backlog")[0].table)[NOON]
    link = link.partition("&line=")[0]
    assert [row.its_run for row in behind(signed_in(), link)] == ["d", "c", "b"]


def test_others_opens_only_the_rows_that_it_counts(db, signed_in):
    with time_machine.travel(at(100), tick=False):
        for tool, count in zip("abcdefgh", [3, 3, 3, 3, 3, 2, 1, 1], strict=True):
            for number in range(count):
                letter(step(run(f"{tool}{number}"), tool), "rejected", 5)
        rollups.roll_up()
        (chart,) = charts(Span(NOON, at(60), 60), "letters_in")
        figure = json.loads(chart.figure)
        for trace, (value, link) in zip(figure["data"], chart.table[0][1], strict=True):
            assert link == f"{figure['layout']['meta'][0]}&{trace['meta']}"
            assert len(behind(signed_in(), link)) == value
        assert (trace["name"], value) == ("Others", 4)


def test_the_table_has_the_charts_own_points(history, signed_in):
    spans = [Span.latest(name) for name in RANGES]
    spans.append(Span.between(at(-86400), at(7), points=48))  # as a report has it
    for span in spans:
        (chart,) = charts(span, "retry_rate")
        assert signed_in().get(chart.address).context["chart"].table == chart.table


def test_a_run_that_waits_for_a_worker_counts_under_its_steps_provider(world, signed_in):
    world.setup(mail={"provider": "postmark"})
    world.start("r", "mail")
    carry(*Worker(1, tools=["charge"]).claim("", 1))
    assert Run.objects.get().lane == "tool mail"
    (row,) = behind(signed_in(), "/measures/queue_age/rows/")
    assert row.its_provider == "postmark"


def test_a_run_that_a_dead_worker_holds_is_waiting(world, signed_in):
    world.start("r", "mail")
    Worker(1).claim("", 1)
    assert not behind(signed_in(), "/measures/queue_age/rows/")
    Run.objects.update(due_at=NOON)
    assert behind(signed_in(), "/measures/queue_age/rows/")


@pytest.mark.parametrize("query", ["range=2y", "since=0001-01-01&until=9999-12-31", "since=soon"])
def test_a_bad_range_is_named(signed_in, query):
    answer = signed_in().get(f"/measures/?{query}")
    assert answer.status_code == 422 and f"{query[:5]}:" in answer.text


def test_prometheus_gets_the_same_figures_with_a_viewers_token(history, api):
    assert Client().get("/metrics").status_code == 401
    assert api("agent").client.get("/metrics").status_code == 403
    families = text_string_to_metric_families(api("viewer").client.get("/metrics").text)
    found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert found["nixie_retry_rate_sum", "mail", "shop"] == 2
    assert found["nixie_retry_rate_count", "mail", "shop"] == 4
    assert found["nixie_queue_age_seconds", "mail", "shop"] == 601
    assert found["nixie_invalid_actions_total", "mail", "mail · v8", "desk"] == 1
    assert found["nixie_workers",] == 0


def test_the_engine_writes_what_the_measures_read(world, clock):
    world.script("mail", Retryable())
    decision = {"decided_at": datetime.now(UTC) - timedelta(seconds=30)}
    start_run(
        "r", "shop", steps=[{"step_id": "s", "tool": "mail", "payload": {}, "decision": decision}]
    )
    drain()
    clock(minutes=1)
    rollups.roll_up()
    figures = overall(Span.latest("1h"))
    assert figures["retry_rate"] == 50 and figures["enqueue_time"] >= 30
    assert figures["evidence_time"] is not None and figures["settle_time"] is None
