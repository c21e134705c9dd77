"""What a team's agent token can do to another team: nothing."""

import asyncio
import json
from io import BytesIO

import pytest
from django.db import connections

from dashboard.web.front.light import LightRoutes
from deadletters.models import Letter
from evidence import tool
from evidence.errors import NotFound
from evidence.models import Run, Step
from tests.guard.agent import Agent
from tests.support import drain, letter_of, status_of
from tests.teams.company import OURS, THEIRS, record, step


@pytest.fixture
def ours(company):
    return company.api(OURS)


@pytest.fixture
def theirs(company):
    """Their agent, which has an open run that has charged."""
    agent = company.api(THEIRS)
    steps = [step(THEIRS, "charge")]
    agent.post("/runs", run_id="order", workflow=f"{THEIRS}-flow", open=True, steps=steps)
    drain()
    return agent


def test_it_cannot_read_another_teams_run(ours, theirs):
    assert "hunter22" in theirs.get("/runs/order").text
    answer = ours.get("/runs/order")
    assert (answer.status_code, answer.json()) == (404, {"detail": "There is no run 'order'."})


def test_it_cannot_add_a_refund_to_it(ours, theirs):
    assert ours.post("/runs/order/steps", step(THEIRS, "refund")).status_code == 404
    assert Step.objects.count() == 1
    assert theirs.post("/runs/order/steps", step(THEIRS, "refund")).status_code == 201


def test_it_cannot_clear_its_doubt_by_a_report(ours, theirs):
    theirs.post("/dead-letters", record(THEIRS))
    it_happened = record(THEIRS, executionTrace={"completedSteps": ["charge"]})
    assert ours.post("/dead-letters", it_happened).status_code == 403
    # Under its own source, the same id is another task.
    assert ours.post("/dead-letters", it_happened | {"source": f"{OURS}-queue"}).status_code == 201
    letters = Letter.objects.filter(run__source=f"{THEIRS}-queue")
    assert letters.get().doubt
    theirs.post("/dead-letters", it_happened)
    assert not letters.get().doubt


@pytest.mark.parametrize("name", ["Otter-flow", "otter-flow ", "unheard-of", "zebra-flow"])
def test_it_cannot_escape_its_list_of_tools_by_another_name(company, ours, name):
    answer = ours.post("/runs", run_id="r", workflow=name, steps=[step(THEIRS, "charge")])
    assert (answer.status_code, Agent(ours, "g", name).enter().status_code) == (403, 403)
    ours.post("/runs", run_id="r", workflow=f"{OURS}-flow", steps=[step(THEIRS, "charge")])
    drain()
    assert (letter_of("r").error_code, company.calls) == ("out_of_scope", [])


def test_a_workflow_without_a_list_has_no_tool_of_another_team(company, ours):
    tool("common")(company._tool("common"))
    tool("zebra-pay", provider="bank")(company._tool("zebra-pay"))
    company.setup("workflows.payroll.tools = ['zebra-pay']")
    run = {"run_id": "r", "workflow": f"{OURS}-agent"}
    assert ours.post("/runs", run | {"steps": [step(THEIRS, "charge")]}).status_code == 403
    steps = [step(OURS, "charge"), {"step_id": "c", "tool": "common", "payload": {}}]
    assert ours.post("/runs", run | {"steps": steps}).status_code == 201
    drain()
    assert status_of("r") == "succeeded"
    guard = Agent(ours, "g", f"{OURS}-agent")
    guard.enter()
    for name, declared in [("zebra-pay", None), ("zebra-pay", {}), ("bank", {})]:
        call = {"hold": guard.hold, "ticket": guard.hold, "step_id": "s", "payload": {}}
        assert guard.post("calls", **call, tool=name, declared=declared).status_code == 403
    assert guard.do("own") == "call" and guard.leave() == "go_on"


@pytest.mark.parametrize("workflow", [f"{OURS}-flow", f"{OURS}-agent"])
def test_a_declaration_leads_to_no_tool_of_another_team(company, ours, workflow):
    tool("common")(company._tool("common"))
    tool("model")(company._tool("model"))
    company.setup("workflows.payroll.tools = ['model']")
    guard = Agent(ours, "g", workflow)
    guard.enter()
    call = {"hold": guard.hold, "ticket": guard.hold, "step_id": "s", "payload": {}}
    for name, declared in [
        (f"{OURS}-charge", {"compensate_with": f"{THEIRS}-refund"}),  # a worker would call it
        (f"{THEIRS}-charge", {"turn": True}),  # its failures would open their breaker
    ]:
        assert guard.post("calls", **call, tool=name, declared=declared).status_code == 403
    assert guard.do("model", declared={"turn": True}) == "call"
    for undo in (f"{OURS}-refund", "common", "its-own"):
        assert guard.do(undo, tool=f"{OURS}-charge", declared={"compensate_with": undo}) == "call"


def test_a_taken_id_tells_nothing_of_its_run(ours, theirs):
    taken = {"detail": "The id order is taken. Choose another.", "code": "other_run"}
    started = ours.post("/runs", run_id="order", workflow=f"{OURS}-flow", open=True)
    held = Agent(ours, "order", f"{OURS}-agent").enter()
    assert [(answer.status_code, answer.json()) for answer in (started, held)] == [(409, taken)] * 2
    assert Agent(ours, "order", f"{OURS}-agent").enter(offered=True).status_code == 404


def test_a_report_goes_to_no_other_teams_desk(ours, theirs):
    for fields in [{"workflow": f"{THEIRS}-flow"}, {"source": ""}]:
        batch = json.dumps([record(OURS, taskId="fine"), record(OURS, **fields)])
        assert ours.post("/dead-letters", batch).status_code == 403
    assert not Letter.objects.exists()


def test_a_providers_limit_counts_the_calls_of_all_teams(company):
    company.setup('tools.shared = { kind = "guarded", concurrency_limit = 1 }')
    told = []
    for team in (OURS, THEIRS):
        guard = Agent(company.api(team), team, f"{team}-agent")
        guard.enter()
        told.append(guard.ask("shared")["action"])
    assert told == ["call", "wait"]


def test_the_fast_path_has_the_same_reach_also_while_it_waits(company, ours, theirs):
    routes = LightRoutes()

    def answer(token, path, body):
        headers = [(b"authorization", f"Bearer {token}".encode())]
        scope = {"method": "POST", "path": f"/api/v1{path}", "headers": headers}
        sent = BytesIO(json.dumps(body).encode())
        return asyncio.run(routes.answer(scope | {"query_string": b""}, sent, hang_up=None))

    routes._threads._max_workers = 1  # so that each request follows another in one thread
    try:
        refund = step(THEIRS, "refund")
        assert answer(ours.token, "/runs/order/steps", refund) is None  # Django then says 404
        assert Step.objects.count() == 1
        assert answer(company.api().token, "/runs/order/steps", refund).status == 201
    finally:
        routes._threads.submit(connections.close_all).result()

    (route,) = [route for route in routes._routes if route.pattern.pattern.endswith("/steps")]
    waiting = route.call(theirs.token, BytesIO(json.dumps(refund).encode()), {"run_id": "order"})
    assert waiting.again().again
    Run.objects.update(workflow=f"{OURS}-flow")
    with pytest.raises(NotFound):
        waiting.again()
