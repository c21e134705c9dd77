import csv
import io
import json
from uuid import uuid4

import pytest
from django.db import connection
from opentelemetry.sdk.trace import TracerProvider

from deadletters.filters import LetterFilter, RunFilter
from evidence import Rejected
from evidence.errors import Invalid
from evidence.models import Approval, Run
from tests.conftest import empty_database
from tests.guard.agent import Agent
from tests.support import drain, text

NO = Rejected("no")
RUN = {"run_id": "r", "workflow": "shop", "open": True}
FULL = {f"n{number}": "v" for number in range(20)}


def test_a_resubmission_with_other_metadata_is_the_same_run(api):
    agent = api("agent")
    first = agent.post("/runs", RUN | {"metadata": {"trace_id": "a", "order": 81, "none": None}})
    again = agent.post("/runs", RUN | {"metadata": {"trace_id": "b"}})
    without = agent.post("/runs", RUN)
    assert [answer.status_code for answer in (first, again, without)] == [201, 200, 200]
    assert without.json()["metadata"] == {"trace_id": "a", "order": "81"}


def test_what_is_past_the_limits_is_refused_by_name(api):
    agent = api("agent")
    for metadata, words in [
        (["a"], "must be an object"),
        (FULL | {"more": "v"}, "more than 20 names"),
        ({"a=b": "v"}, "a name is a letter"),
        ({"a\n": "v"}, "a name is a letter"),
        ({"n" * 65: "v"}, "64 at most"),
        ({"a": "v" * 257}, "a is longer than 256"),
        ({"a": {"b": "c"}}, "a must be a string"),
        ({"a": "\0"}, "a holds"),
        ({"a": "\ud800"}, "a holds"),
    ]:
        answer = agent.post("/runs", RUN | {"metadata": metadata})
        assert (answer.status_code, answer.json()["field"]) == (422, "metadata")
        assert words in answer.json()["detail"]
    assert agent.post("/runs", RUN | {"metadata": FULL | {"trace_id": "a"}}).status_code == 201


def test_start_run_passes_the_current_trace_on(world):
    order = uuid4()
    with TracerProvider().get_tracer("shop").start_as_current_span("request") as span:
        traced = world.start("traced", "mail", metadata={"order": order})
        own = world.start("own", "mail", metadata={"trace_id": "mine"})
    trace_id = f"{span.get_span_context().trace_id:032x}"
    assert traced.metadata == {"trace_id": trace_id, "order": str(order)}
    assert own.metadata == {"trace_id": "mine"}
    assert world.start("plain", "mail").metadata == {}
    assert list(RunFilter.select({"q": trace_id})) == [traced]


def test_a_resumed_run_keeps_its_first_values_and_its_latest_trace(api):
    token = api("agent")
    for metadata in [
        {"trace_id": "1", "tenant": "acme"},
        {"trace_id": "2", "tenant": "other", "plan": "team"},
        {"trace_id": "3"} | FULL,
    ]:
        agent = Agent(token)
        assert agent.enter(metadata=metadata).status_code == 200
        agent.leave("paused")
    kept = {"trace_id": "1", "tenant": "acme", "plan": "team", "resumed_trace_id": "3"}
    assert Run.objects.get().metadata == kept | dict(list(FULL.items())[:18])


def test_pages_show_it_as_text_without_secrets(world, signed_in, api, monkeypatch):
    metadata = {"items": "<b>two</b>", "api_key": "sk-12345", "note": "uses hush-hush-1"}
    world.setup(pay={"approve": True})
    letter = world.fail("r", "mail", how=NO, metadata=metadata)
    world.start("asks", "pay", metadata=metadata)
    drain()
    assert "sk-12345" not in str(Run.objects.values_list("metadata_pairs"))
    monkeypatch.setenv("LATER", "hush-hush-1")
    world.setup('secret_env = ["LATER"]', pay={"approve": True})
    browser = signed_in()
    for shown in (letter, letter.run, Approval.objects.get()):
        page = browser.get(shown.get_absolute_url())
        assert "items &lt;b&gt;two&lt;/b&gt; api_key [masked] note uses [masked]" in text(page)
        assert "?metadata.items=%3Cb%3Etwo" in page.text
        assert "hush" not in page.text
    viewer = api("viewer")
    answers = [viewer.get(path) for path in ("/runs/r", "/dead-letters", "/approvals")]
    answers = [answer.text for answer in answers]
    for form in ("csv", "jsonl"):
        answers.append(browser.get(f"/dead-letters/export.{form}").getvalue().decode())
    assert all("uses [masked]" in answer for answer in answers)


def test_lists_exports_batches_and_cancellations_filter_by_it(world, signed_in, api):
    world.fail("both", "mail", how=NO, metadata={"tenant": "a=b c", "plan": "team"})
    world.fail("one", "mail", how=NO, metadata={"tenant": "a=b c", "plan": "solo"})
    world.fail("longer", "mail", how=NO, metadata={"tenant": "a=b cd"})
    world.fail("without", "mail", how=NO)
    world.start("going", "mail", metadata={"plan": "big"})
    world.start("other", "mail")
    browser = signed_in()
    operator = api(user="ana")
    chosen = {"metadata.tenant": "a=b c"}

    def listed(query):
        return [item["run_id"] for item in operator.get("/dead-letters", **query).json()["items"]]

    assert listed(chosen) == listed({"metadata": "tenant=a=b c"}) == ["one", "both"]
    assert listed(chosen | {"metadata.plan": "team"}) == ["both"]
    for path in ("/runs/", "/dead-letters/"):
        page = browser.get(path, chosen)
        assert len(page.context["page"].items) == 2
        assert '<input type="hidden" name="metadata.tenant" value="a=b c">' in page.text
    table = browser.get("/dead-letters/export.csv", chosen).getvalue().decode()
    plans = [json.loads(row["metadata"])["plan"] for row in csv.DictReader(io.StringIO(table))]
    assert plans == ["solo", "team"]
    batch = operator.post("/batches", action="discard", filter=chosen).json()
    assert sum(batch["progress"].values()) == 2
    cancelled = operator.post("/cancellations/preview", filter={"metadata.plan": "big"})
    assert cancelled.json()["run_ids"] == ["going"]


@pytest.mark.parametrize(
    "given", [{"metadata": "tenant"}, {"metadata.": "a"}, {"metadata.a=b": "c"}, {"metadata.a": ""}]
)
def test_a_bad_filter_never_means_everything(given):
    with pytest.raises(Invalid, match="metadata"):
        LetterFilter.select(given)


def test_the_filter_can_use_the_index(db):
    with connection.cursor() as cursor:
        cursor.execute("SET enable_seqscan = off")
        plan = RunFilter.select({"metadata.tenant": "acme"}).explain()
        cursor.execute("RESET enable_seqscan")
    assert "run_metadata" in plan


def test_a_report_keeps_it_through_a_second_report_an_export_and_an_import(api):
    operator = api()
    record = {"taskId": "t", "enqueuedAt": "2026-01-01T00:00:00Z", "metadata": {"trace_id": "1"}}
    letter = operator.post("/dead-letters", record).json()
    later = {"enqueuedAt": "2026-01-02T00:00:00Z", "metadata": {"trace_id": "2", "a": "b"}}
    assert operator.post("/dead-letters", record | later).json()["id"] == letter["id"]
    exported = operator.get(f"/dead-letters/{letter['id']}/record").json()
    empty_database()
    api().post("/dead-letters", exported)
    assert Run.objects.get().metadata == {"trace_id": "1", "a": "b", "resumed_trace_id": "2"}
