import json
from io import StringIO

from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from dashboard.costs import accounting, totals
from dashboard.costs.charts import COST_MEASURES, chart
from dashboard.models import Token
from dashboard.notices import reports
from evidence import Rejected
from tests.costs.conftest import NO_KEY, PRICES, last_hour, says
from tests.servers import Reply
from tests.support import act, letter_of, text


def estimate(client, run_id, **query):
    return client.get(f"/dead-letters/{letter_of(run_id).pk}/plan", **query).json()["model_spend"]


def test_a_plan_says_what_it_reuses_and_what_it_spends_again(shop, api, signed_in):
    shop.run("r", mail=Rejected("Full."))
    client = api()
    page = letter_of("r").get_absolute_url()
    assert "1 stored model answer is reused at no cost." in text(signed_in().get(page))
    assert estimate(client, "r")["usd"] == 0
    again = text(signed_in().get(page, {"from_step": "write"}))
    assert "Estimated model cost: about $0.30 , for one try of 1 call." in again

    shop.deploy(model="large", prices=f"{PRICES}[prices.large]\ninput = 900\noutput = 1000")
    assert estimate(client, "r", from_step="write")["usd"] == approx(1)
    shop.deploy(model="unheard-of")
    assert estimate(client, "r", from_step="write")["usd"] is None
    assert estimate(client, "r", action="discard") is None


def test_a_batch_estimates_steps_without_usage_from_their_like(shop, api, signed_in):
    shop.run("refused", NO_KEY)
    shop.run("alone", NO_KEY, workflow="other")
    client = api()
    assert estimate(client, "refused")["no_usage"] == 1
    shop.run("garbled", *[says("Sure!")] * 3)
    shop.run("reused", mail=Rejected("Full."))
    accounting.catch_up()
    batch = client.post("/batches", action="replay", filter={"status": "pending_review"}).json()
    assert batch["totals"]["model_spend"]["calls"] == 3
    page = text(signed_in().get(f"/batches/{batch['id']}/"))
    assert "about $0.60 or more , for one try of 3 calls." in page
    assert "1 call with no reported usage is unknown. 1 stored model answer is reused" in page


def test_pages_reports_the_api_and_metrics_agree(shop, api, signed_in):
    browser = signed_in()
    assert "Nothing has been counted yet" in text(browser.get("/models/"))
    shop.deploy("<b>v2")
    shop.run("r", says("Sure!"), mail=Rejected("Full."))
    shop.run("silent", Reply(400, {}))
    letter = letter_of("r")
    span = last_hour()

    page = browser.get("/models/")
    assert "At least $0.60 for 3 calls" in text(page)
    assert "<b>v2" not in page.text.replace("<b>&lt;b&gt;v2", "")
    assert "Model cost $0.60" in text(browser.get("/runs/r/"))
    assert "Model cost Unknown" in text(browser.get("/runs/silent/"))
    assert "$0.60 was spent before 1 of its" in text(browser.get(letter.cause.get_absolute_url()))

    client = api("viewer")
    costs = client.get("/costs").json()
    assert (costs["total"]["usd"], costs["total"]["known_usd"]) == (None, approx(0.6))
    assert costs["prompts"][0]["failed"] == {"part": 2, "whole": 3}
    assert costs["causes"][0] == client.get(f"/causes/{letter.cause_id}/cost").json()
    assert costs["causes"][0]["spend"] == client.get("/runs/r/cost").json()["total"]
    assert client.get("/costs", workflow="other").json()["total"]["calls"] == 0
    assert client.get("/costs", since=costs["since"]).json()["total"] == costs["total"]
    assert client.get("/costs", since=costs["until"], until=costs["since"]).status_code == 422
    assert client.get("/causes/0/cost").status_code == 404
    assert api("agent").get("/costs").status_code == 403

    families = text_string_to_metric_families(client.client.get("/metrics").text)
    metrics = {one.name: sum(sample.value for sample in one.samples) for one in families}
    assert metrics["nixie_model_cost_dollars"] == approx(0.6)
    assert metrics["nixie_failure_cost_dollars"] == approx(0.6)
    assert metrics["nixie_model_calls_without_usage"] == 1
    assert metrics["nixie_prompt_failed_runs"] == 2

    report = reports.make(reports.Schedule(name="Hour"), since=span.since, until=span.until)
    plain, html, _ = reports.as_mail(report)
    assert "All calls: at least $0.60" in plain
    assert "<b>v2 · small in shop: 2 of 3 calls, 2 of 2 runs" in plain
    assert "at least $0.60" in html and "<b>v2" not in html
    report.save()
    assert "Cost of failures" in text(browser.get(report.get_absolute_url()))

    for measure in COST_MEASURES.values():
        drawn = chart(measure, span)
        assert browser.get(drawn.address).status_code == 200
        links = [link for _, cells in drawn.table for value, link in cells if value]
        assert any('href="/runs/r/"' in browser.get(link).text for link in links), measure.name


def test_an_unknown_price_leaves_a_gap_in_the_chart(shop):
    shop.deploy(model="unheard-of")
    shop.run("unpriced", workflow="other")
    assert chart(COST_MEASURES["spend"], last_hour()).series.lines == []
    shop.deploy()
    shop.run("priced")
    drawn = chart(COST_MEASURES["spend"], last_hour())
    known = {
        line["name"]: [value for value in line["y"] if value is not None]
        for line in json.loads(drawn.figure)["data"]
    }
    assert known == {"other": [], "shop": [0.3]}
    assert drawn.caveat == "Calls left out as unknown: 1."


def test_more_prompts_and_workflows_take_no_more_queries(shop, signed_in, api):
    browser = signed_in()
    client = api()

    def queries(runs):
        for number in runs:
            shop.deploy(f"v{number}")
            shop.run(f"r{number}", NO_KEY, workflow=f"flow-{number}")
        accounting.catch_up()
        with CaptureQueriesContext(connection) as made:
            assert browser.get("/models/").status_code == 200
            client.post("/batches", action="replay", filter={"status": "pending_review"})
        return len(made)

    assert queries([1, 2]) >= queries([3, 4])


def test_a_team_sees_what_its_own_workflows_spend(shop, api):
    shop.deploy(prices=f'{PRICES}[teams.ours]\nworkflows = ["shop", "outlet"]')
    shop.run("ours", mail=Rejected("Full."))
    shop.run("theirs", mail=Rejected("Full."), workflow="zebra")
    for workflow in ("shop", "outlet"):
        shop.run(f"refused-{workflow}", NO_KEY, workflow=workflow)
    accounting.catch_up()
    client = api()
    Token.objects.update(teams=["ours"])
    costs = client.get("/costs")
    assert costs.json()["total"]["known_usd"] == approx(0.3)
    assert costs.json()["failed_runs"]["known_usd"] == approx(0.3)
    assert "zebra" not in costs.text + client.client.get("/metrics").text
    batch = client.post("/batches", action="replay", filter={"status": "pending_review"}).json()
    assert batch["totals"]["model_spend"]["known_usd"] == approx(0.3)


def test_totals_outlive_an_erasure(shop, signed_in):
    shop.run("r", mail=Rejected("Full."), subject="ann@example.com")
    act("discard", "r")
    before = totals.overall(last_hour())
    shop.run("uncounted", subject="ann@example.com")
    call_command("erase", "ann@example.com", "--reason", "She asked.", stdout=StringIO())
    after = totals.overall(last_hour())
    assert after["failed_runs"] == before["failed_runs"]
    assert (after["total"].calls, after["total"].words) == (2, "$0.60")
    assert "Model cost $0.30" in text(signed_in().get("/runs/r/"))
