from datetime import timedelta

from django.db import connection
from django.utils import timezone
from pytest import approx

from dashboard.costs import accounting, cells, names, totals
from dashboard.costs.totals import Share
from dashboard.measures.rollups import QUARTER_DAY
from dashboard.measures.series import Span
from dashboard.models import CauseRollup, PromptRollup
from deadletters import retention
from deadletters.models import ModelCall
from evidence import Rejected
from evidence.models import Attempt, Run
from tests.costs.conftest import BUSY, NO_KEY, PRICES, USAGE, last_hour, prompts, says, spent
from tests.guard.agent import Agent
from tests.servers import DROP, Reply, closed_port
from tests.support import act, drain, letter_of, text

TURN = {"effect": "none", "turn": True}


def turn(agent, step_id, *, model="small", prompt_version="p", **detail):
    decision = {"model": model, "prompt_version": prompt_version}
    agent.ask(step_id, declared=TURN, decision=decision)
    agent.report(step_id, result={}, detail=detail)


def test_every_attempt_counts_and_silence_is_not_zero(shop):
    shop.run("r", says("Sure!"), DROP)
    before = spent("r")
    assert (before.total.calls, before.total.no_usage, before.total.usd) == (3, 1, None)
    assert before.total.words == "at least $0.60"
    assert before.failed_calls.words == "at least $0.30"
    assert list(before.by_prompt) == [("small", "v1")]
    assert totals.overall(last_hour())["total"] == before.total
    assert totals.overall(last_hour())["total"] == before.total  # a second pass adds nothing
    assert spent("r") == before


def test_a_call_that_was_refused_before_the_model_ran_costs_nothing(shop, api):
    shop.run("busy", BUSY, Reply(529, {}))
    shop.run("no-key", NO_KEY)
    shop.run("may-have-run", Reply(408, {}), Reply(503, {}), Reply(400, {}))
    agent = Agent(api("agent"))
    agent.enter()
    agent.ask("model", declared=TURN)
    agent.report("model", outcome="retryable", detail={"http_status": 429})
    shop.deploy(url=f"http://{closed_port()}")
    shop.run("away")
    words = [spent(run_id).total.words for run_id in ("busy", "no-key", "away", "may-have-run")]
    assert words == ["$0.30", "$0.00", "$0.00", "unknown"]
    failed = totals.overall(last_hour())["failed_calls"]
    assert (failed.calls, failed.no_usage) == (10, 3)


def test_an_answer_that_cannot_be_used_keeps_its_tokens(shop):
    no_completion = Reply(200, {"choices": ["what"], "usage": USAGE})
    error_inside = Reply(200, {"error": {"code": 502}, "usage": USAGE})
    shop.run("r", no_completion, error_inside, says(finish_reason="length"))
    assert spent("r").failed_calls.usd == approx(0.9)
    assert (prompts()["v1"].failed, prompts()["v1"].invalid) == (Share(3, 3), Share(2, 3))


def test_cached_tokens_and_reasoning_that_only_the_total_shows(shop):
    usage = USAGE | {
        "total_tokens": 1200,
        "prompt_tokens_details": {"cached_tokens": 500},
        "completion_tokens_details": {"reasoning_tokens": 100},
    }
    shop.run("r", says(usage=usage))
    total = spent("r").total
    assert (total.output_tokens, total.reasoning_tokens, total.cache_read_tokens) == (200, 100, 500)
    assert total.usd == approx(0.1 + 0.01 + 0.2)


def test_a_price_stays_as_it_was_at_the_call(shop):
    shop.run("cheap")
    accounting.catch_up()
    shop.deploy(prices=PRICES.replace("200", "900"))
    shop.run("dear")
    accounting.catch_up()
    shop.deploy(prices="")
    shop.run("unpriced")
    words = [spent(run_id).total.words for run_id in ("cheap", "dear", "unpriced")]
    assert words == ["$0.30", "$1.00", "unknown"]
    total = totals.overall(last_hour())["total"]
    assert total.words == "at least $1.30"
    assert total.gaps == "The cost of 1 call with no known price is unknown."


def test_a_price_that_is_added_reaches_the_calls_that_had_none(shop, monkeypatch):
    monkeypatch.setattr(accounting, "CALLS_AT_ONCE", 1, raising=False)
    shop.deploy(prices="", model="large")
    shop.run("other", says())
    shop.deploy(prices="")
    shop.run("failed", mail=Rejected("Full."))
    shop.run("worked")
    assert totals.overall(last_hour())["total"].no_price == 3
    for prices in (PRICES, PRICES.replace("200", "900")):
        shop.deploy(prices=prices)
        overall = totals.overall(last_hour())
        assert (overall["total"].words, overall["total"].no_price) == ("at least $0.60", 1)
        assert overall["failed_runs"].words == spent("failed").total.words == "$0.30"
        cause = totals.of_cause(letter_of("failed").cause)
        assert (cause.letters, cause.spend.words) == (1, "$0.30")


def test_a_bad_prompt_shows_by_its_output_or_by_its_runs(shop, signed_in):
    for number in range(3):
        shop.run(f"good-{number}")
    shop.deploy("garbles")
    for number in range(3):
        shop.run(f"garbled-{number}", says("Sure!"))
    shop.deploy("misleads")
    for number in range(3):
        shop.run(f"misled-{number}", mail=Rejected("No such address."))
    rows = prompts()
    assert list(rows) == ["misleads", "garbles", "v1"]
    assert (rows["misleads"].failed, rows["misleads"].failed_runs) == (Share(0, 3), Share(3, 3))
    assert (rows["garbles"].invalid, rows["garbles"].failed_runs) == (Share(3, 6), Share(0, 3))
    assert not rows["v1"].failed.is_high and rows["garbles"].failed.is_high
    overview = text(signed_in().get("/"))
    assert "garbles · small in shop gave invalid output in 3 of 6 calls" in overview
    assert "misleads · small in shop was used by 3 runs, of which 3 then failed" in overview
    assert "v1 · small" not in overview


def test_an_outage_is_not_put_down_to_a_prompt(shop, signed_in):
    for number in range(3):
        shop.run(f"r{number}", NO_KEY)
    assert prompts()["v1"].failed_runs.is_high
    assert "v1 · small" not in text(signed_in().get("/"))


def test_no_call_is_charged_to_two_failures(shop):
    shop.run("r", mail=Rejected("Full."))
    cause = letter_of("r").cause
    accounting.catch_up()
    for from_step, letters, usd in [(None, 1, 0.3), ("write", 2, 0.6)]:
        shop.world.script("mail", Rejected("Full."))
        act("replay", "r", from_step=from_step)
        drain()
        assert totals.overall(last_hour())["failed_runs"].usd == approx(usd)
        assert totals.of_cause(cause).letters == letters
    assert prompts()["v1"].failed_runs == Share(1, 1)
    assert spent("r").total.usd == approx(0.6)


def test_test_runs_stay_out_of_the_totals(shop):
    shop.run("trial", mail=Rejected("Full."), test=True)
    assert not any(spend.calls for spend in totals.overall(last_hour()).values())
    assert totals.of_cause(letter_of("trial").cause).spend == spent("trial").total


def test_totals_outlive_retention(shop, clock):
    shop.run("r", mail=Rejected("Full."))
    cause = letter_of("r").cause
    act("discard", "r")
    before = totals.overall(last_hour())
    shop.deploy(prices="[retention]\nruns = 60")
    clock(minutes=5)
    retention.sweep()
    assert not Run.objects.exists() and not ModelCall.objects.exists()
    assert totals.overall(last_hour()) == before
    clock(days=5)
    cells.thin_out()
    assert totals.overall(Span.latest("7d")) == before
    assert totals.of_cause(cause).spend.usd == approx(0.3)


def test_runs_of_the_first_release_are_counted_in_their_time(shop, monkeypatch):
    for number in range(3):
        shop.run(f"r{number}", BUSY, mail=Rejected("Full."))
    then = timezone.now() - timedelta(days=20)
    as_then = {"model": "small", "prompt_version": "v1", "input_tokens": 1000, "output_tokens": 100}
    with connection.cursor() as cursor:
        cursor.execute("SET session_replication_role = replica")  # attempts are frozen
        Attempt.objects.update(started_at=then, ended_at=then, detail=None)
        Attempt.objects.filter(step__tool="write", outcome="accepted").update(detail=as_then)
        cursor.execute("RESET session_replication_role")
    letter_of("r0").cause.letters.update(arrived_at=then)
    monkeypatch.setattr(accounting, "RUNS_AT_ONCE", 2)
    monkeypatch.setattr(accounting, "FOR_OLDER_RUNS", 0)

    accounting.catch_up()
    assert accounting.progress().older_runs
    assert totals.overall(Span.latest("30d"))["total"].calls == 4
    assert totals.overall(last_hour())["total"].calls == 0
    assert not accounting.progress().older_runs
    (row,) = totals.by_prompt(Span.latest("30d"))
    assert (row.name, row.failed, row.failed_runs) == ("v1 · small", Share(3, 6), Share(3, 3))
    assert row.spend.words == "at least $0.90"


def test_what_an_agent_reports_is_not_trusted_to_be_a_count(shop, api):
    agent = Agent(api("agent"))
    agent.enter()
    turn(agent, "model-good", input_tokens=1000, output_tokens=100, note="\x00")
    for number, odd in enumerate([0, -1, "7", True, 10**30, [1], None]):
        turn(agent, f"model-{number}", input_tokens=odd, output_tokens=odd, endpoint=odd)
    agent.do("charge", decision={"model": "small"})  # a model decided on it, and was not called
    total = totals.overall(last_hour())["total"]
    assert (total.calls, total.no_usage, total.input_tokens) == (8, 7, 1000)
    assert total.known_usd == approx(0.3)


def test_names_that_are_all_different_make_few_rows(shop, api, monkeypatch):
    monkeypatch.setattr(names, "MOST_PROMPTS", 4)
    monkeypatch.setattr(names, "MOST_MODELS", 1)
    monkeypatch.setattr(cells, "MOST_CAUSES", 2)
    client = api("agent")
    for number, word in enumerate(["ant", "bee", "cat", "dog", "eel", "fox"]):
        agent = Agent(client, word, "shop")
        agent.enter()
        turn(agent, "model", model=word, prompt_version=word, input_tokens=1, output_tokens=1)
        agent.leave("failed", error={"code": word})
        if number % 2:
            accounting.catch_up()
    assert PromptRollup.objects.filter(grain=QUARTER_DAY).count() == 4
    assert CauseRollup.objects.filter(grain=QUARTER_DAY).count() == 3
    assert [spend.calls for spend in totals.overall(last_hour()).values()] == [6, 0, 6]
    assert all(row.failed_runs.percent == 100 for row in totals.by_prompt(last_hour()))
    assert totals.of_cause(letter_of("fox").cause).letters == 1

    shop.run("real-1")
    shop.run("real-2")
    assert prompts()["v1"].spend.calls == 2
