import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from django.db import connection, transaction
from django.test import Client

from dashboard.access import accounts
from dashboard.models import Token, User
from deadletters.batches import waves
from deadletters.models import AuditEntry
from evidence import Rejected, workflow
from evidence.engine.worker import Worker
from evidence.models import RemovedRun, Run
from tests.support import drain, letter_of, status_of
from tests.world import LOST

UUID = "8f14e45f-ceea-467f-a0e6-2a5c1b7d9e10"
AGENT = {"id": UUID, "name": "shop:1"}
STEP = {"step_id": "s", "tool": "mail", "payload": {"id": 9007199254740993}}
RUN = {"run_id": "r", "workflow": "shop", "steps": [STEP]}


def test_a_run_is_started_once_however_often_it_is_sent(world, api):
    agent = api("agent")
    other = RUN | {"steps": [STEP | {"payload": {}}]}
    assert [agent.post("/runs", body).status_code for body in (RUN, RUN, other)] == [201, 200, 409]
    drain()
    run = agent.get("/runs/r").json()
    assert (run["status"], world.effects("mail")) == ("succeeded", [STEP["payload"]])
    expected = {"run_id": "r", "idempotency_key": "r:s", "status": "accepted", "attempts": 1}
    assert run["steps"][0].items() >= (expected | {"result": {"id": "mail_1"}}).items()


def test_many_runs_are_started_together_or_not_at_all(world, api):
    agent = api("agent")
    first, second = RUN | {"run_id": "first"}, RUN | {"run_id": "second"}
    agent.post("/runs", RUN)
    for runs, status, named in [
        ([first, RUN | {"subject": "another"}], 409, "Run r already exists"),
        ([first, {"run_id": "x", "workflow": "unwritten"}], 422, "unwritten"),
        ([first, RUN | {"run_id": "a:b"}], 422, "runs.1.run_id"),
        ([first, first], 422, "'first' is used twice"),
        ([RUN | {"run_id": f"r{number}"} for number in range(1001)], 422, "1000"),
    ]:
        refused = agent.post("/bulk/runs", runs=runs)
        assert refused.status_code == status and named in refused.json()["detail"]
    assert Run.objects.count() == 1

    for created in ([True, False, True], [False, False, False]):
        answer = agent.post("/bulk/runs", runs=[second, RUN, first]).json()["runs"]
        assert [run["run_id"] for run in answer] == ["second", "r", "first"]
        assert [run["created"] for run in answer] == created
    drain()
    assert sorted(key for _, key in world.calls) == ["first:s", "r:s", "second:s"]


def test_a_new_run_is_answered_as_it_reads_back(world, api):
    agent = api("agent")
    body = RUN | {"subject": "ana", "metadata": {"a": "b"}, "expires_at": "2999-01-01T00:00:00Z"}
    assert agent.post("/runs", body).json() == agent.get("/runs/r").json()


def test_a_run_that_retention_is_just_removing_is_not_started_again(world, api):
    agent = api("agent")
    agent.post("/runs", RUN)
    drain()
    with ThreadPoolExecutor() as pool, transaction.atomic():
        RemovedRun.objects.create(run_id="r")
        Run.objects.all().delete()
        again = pool.submit(lambda: (agent.post("/runs", RUN), connection.close()))
        wait([again], timeout=2)  # it has answered by then, or waits for this transaction
    assert again.result()[0].status_code in (200, 409)
    assert not Run.objects.exists()


def test_a_python_workflow_is_started_with_its_input(world, api, configure):
    workflow("hello")(lambda run, who: run.step("greet", "mail", who))
    configure()
    assert (
        api("agent").post("/runs", run_id="r", workflow="hello", input={"a": 1}).status_code == 201
    )
    drain()
    assert world.effects("mail") == [{"a": 1}]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"workflow": "w", "steps": [STEP]}, "run_id"),
        (RUN | {"run_id": "a:b"}, "run_id"),
        (RUN | {"run_id": "a\n"}, "run_id"),
        (RUN | {"run_id": "a" * 129}, "run_id"),
        (RUN | {"workflow": "w\x00"}, "workflow"),
        (RUN | {"subject": "\ud800"}, "subject"),
        (RUN | {"steps": []}, "steps"),
        (RUN | {"steps": [STEP, STEP]}, "step_id"),
        (RUN | {"steps": [STEP | {"step_id": "s" * 8193}]}, "steps.0.step_id"),
        (RUN | {"steps": [{"step_id": "s", "tool": "mail"}]}, "steps.0.payload"),
        (RUN | {"steps": [STEP | {"payload": "x" * 3 * 2**20}]}, "larger than 2 MiB"),
        (RUN | {"steps": [STEP | {"payload": float("nan")}]}, "payload"),
        (RUN | {"steps": [STEP | {"payload": json.loads("[" * 70 + "]" * 70)}]}, "nested"),
        (RUN | {"expires_at": "2026-01-01T00:00"}, "expires_at"),
        (RUN | {"expires_at": "0001-01-01T00:00+14:00"}, "expires_at"),
        (RUN | {"url": "http://127.0.0.1"}, "url"),
        (RUN | {"\ud800": 1}, ""),
        ({"run_id": "r", "workflow": "nobody_wrote_this", "input": {}}, "workflow"),
        ("[" * 200_000 + "]" * 200_000, "nested"),
        ("{", "not valid JSON"),
        ("[]", "object"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        ('{"a": "' + "x" * 11 * 2**20 + '"}', "10 MiB"),
    ],
    ids=lambda value: str(value)[:30].encode("ascii", "ignore").decode().replace("\x00", ""),
)
def test_a_malformed_request_is_refused_by_name(world, api, body, named):
    response = api("agent").post("/runs", body)
    assert response.status_code in (413, 422) and named in response.json()["detail"]
    assert not Run.objects.exists()


def test_a_models_mistake_is_recorded_not_refused(world, api):
    body = RUN | {
        "steps": [STEP | {"tool": "made\x00up", "intent": "x\x00", "payload": {"\x00": "\ud800"}}]
    }
    assert api("agent").post("/runs", body).status_code == 201
    drain()
    assert api().get("/dead-letters", run_id="r").json()["items"][0]["reason"] == "invalid_action"


def test_an_outside_agent_adds_steps_and_waits_for_each_receipt(world, api):
    agent, worker = api("agent"), Worker(4)
    agent.post("/runs", run_id="r", workflow="shop", open=True)
    worker.start()
    try:
        first = agent.post("/runs/r/steps?wait=30", STEP)
        again = agent.post("/runs/r/steps?wait=30", STEP)
        assert (first.status_code, again.status_code) == (201, 200)
        assert first.json()["result"] == again.json()["result"] == {"id": "mail_1"}
        assert agent.post("/runs/r/steps", STEP | {"payload": {}}).status_code == 409
        world.script("charge", LOST)
        second = agent.post(
            "/runs/r/steps?wait=30", STEP | {"step_id": "t", "tool": "charge"}
        ).json()
    finally:
        worker.stop()
    assert (second["status"], second["run_status"]) == ("unknown", "dead")
    assert agent.post("/runs/r/steps", STEP | {"step_id": "u"}).status_code == 409
    verdict = {"reason": "seen", "outcome": "accepted", "result": {"id": "ch"}}
    assert api().post(f"/dead-letters/{letter_of('r').pk}/resolve", verdict).status_code == 200
    assert agent.post("/runs/r/close").json()["status"] == "succeeded"
    assert agent.post("/runs/r/steps", STEP | {"step_id": "u"}).status_code == 409


def test_letters_are_listed_newest_first_by_cursor(world, api):
    for number in range(3):
        world.fail(f"r{number}", "charge", "mail", how=Rejected("no", code="550"))
    viewer = api("viewer")
    first = viewer.get("/dead-letters", limit=2, status="pending_review").json()
    rest = viewer.get("/dead-letters", limit=2, cursor=first["next_cursor"]).json()
    assert [item["run_id"] for item in first["items"] + rest["items"]] == ["r2", "r1", "r0"]
    assert rest["next_cursor"] is None
    expected = {"error_code": "550", "completed_steps": ["charge"], "last_checkpoint": "charge"}
    assert rest["items"][0].items() >= expected.items()
    for bad in ({"status": "open"}, {"staus": "x"}, {"cursor": "²"}, {"limit": 0}):
        assert viewer.get("/dead-letters", **bad).json()["field"] == next(iter(bad))
    assert viewer.get("/dead-letters", run_id="\x00").json()["items"] == []
    assert [viewer.get(path).status_code for path in ("/runs/%00", f"/dead-letters/{10**30}")] == [
        404
    ] * 2


def test_a_replay_binds_to_its_plan(world, api):
    path = f"/dead-letters/{world.fail('r', 'charge', 'mail', how=Rejected('no')).pk}"
    operator = api(user="ana")
    plan = operator.get(f"{path}/plan", from_step="charge").json()
    assert [step["mark"] for step in plan["steps"]] == ["repeats_effect", "runs"]
    body = {"reason": "asked for", "from_step": "charge"}
    assert operator.post(f"{path}/replay", body).status_code == 409
    assert (
        operator.post(f"{path}/replay", body | {"plan_hash": plan["plan_hash"]}).status_code == 200
    )
    late = api().post(f"{path}/discard", reason="late")
    assert late.status_code == 409 and "ana replayed it" in late.json()["detail"]


def test_edits_batches_and_approvals(world, api):
    world.setup("[approvals]\nsensitive = true", mail={"sensitive": True})
    letters = [world.fail(f"r{number}", "mail", how=Rejected("no")).pk for number in range(3)]
    ana, ben = api(user="ana"), api(user="ben")
    edit = {"payload": {"for": "b"}}
    assert '+  "for": "b"' in ana.post(f"/dead-letters/{letters[0]}/plan", edit).json()["diff"]
    asked = ana.post(f"/dead-letters/{letters[0]}/replay", edit | {"reason": "typo"})
    assert (asked.status_code, asked.json()["status"]) == (202, "awaiting_approval")
    approve = f"/batches/{asked.json()['id']}/approve"
    assert [who.post(approve, reason="ok").status_code for who in (ana, api(), ben)] == [
        403,
        403,
        200,
    ]

    assert ana.post("/batches", action="discard", filter={}).status_code == 422
    batch = ana.post("/batches", action="discard", ids=letters[1:]).json()
    assert ana.post(f"/batches/{batch['id']}/confirm", reason="junk").json()["status"] == "running"
    while any(waves.turn(one) for one in (asked.json()["id"], batch["id"])):
        drain()
    assert (world.effects("mail"), status_of("r1")) == ([{"for": "b"}], "discarded")
    assert ana.get(f"/batches/{batch['id']}/letters").json()["items"][-1]["state"] == "succeeded"


def routes():
    paths = Client().get("/api/v1/openapi.json").json()["paths"]
    for path, methods in paths.items():
        address = path.removeprefix("/api/v1").format(
            id=1, run_id="r", control="pause", key="k", name="shop"
        )
        yield from ((method, address) for method in methods)


def test_every_route_enforces_its_role(world, api):
    def body(path):
        by_end = {
            "runs": RUN,
            "steps": STEP,
            "batches": {"action": "replay", "ids": [1]},
            "plan": "{}",
            "assign": {"owner": "ana"},
            "preview": {"run_ids": ["r"]},
            "signals": {"signal_id": "s", "name": "reply"},
            "hold": {"hold": UUID, "agent": AGENT, "workflow": "shop"},
            "calls": STEP | {"hold": UUID, "ticket": UUID},
            "receipts": {"ticket": UUID, "outcome": "accepted"},
            "leave": {"hold": UUID, "outcome": "paused"},
            "lookups": {"key": "k", "found": False},
            "heartbeat": {"agent": AGENT, "holds": []},
            "work": {"agent": AGENT, "workflows": ["shop"]},
        }
        if path == "/task-progress":
            return {"id": "t", "holder": "h", "status": "running", "record": {"taskId": "t"}}
        if path == "/task-progress/heartbeat":
            return {"holders": []}
        if path == "/bulk/runs":
            return {"runs": [RUN]}
        verdict = {"outcome": "rejected"} if path.endswith("resolve") else {}
        return by_end.get(path.rpartition("/")[2], {"reason": "x"} | verdict)

    agent, viewer, nobody = api("agent"), api("viewer"), type(api())("nixie_wrong")
    assert len(list(routes())) > 15
    for method, path in routes():
        send = {"get": lambda who, p: who.get(p), "post": lambda who, p: who.post(p, body(p))}[
            method
        ]
        assert send(nobody, path).status_code == 401, path
        assert (send(viewer, path).status_code == 403) == (method == "post"), path
        is_a_report = (method, path) == ("post", "/dead-letters")
        of_agents = ("/runs", "/bulk", "/replays", "/agents", "/task-progress")
        for_agents = is_a_report or path.startswith(of_agents)
        for_agents = for_agents and not path.endswith("/cancel")
        assert (send(agent, path).status_code == 403) != for_agents, path


def test_a_token_is_kept_hashed_follows_its_user_and_can_be_revoked(world, api, signed_in):
    ana = api(user="ana")
    assert ana.token not in str([*Token.objects.values(), *AuditEntry.objects.values()])
    User.objects.update(role="viewer")
    assert (ana.post("/runs", RUN).status_code, ana.get("/dead-letters").status_code) == (403, 200)
    User.objects.update(is_active=False)
    assert ana.get("/dead-letters").status_code == 401
    User.objects.update(is_active=True)
    accounts.revoke_token(actor=accounts.COMMAND_LINE, token=Token.objects.get())
    assert ana.get("/dead-letters").status_code == 401
    assert signed_in().get("/api/v1/dead-letters").status_code == 401  # a cookie is no token


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/api/v1/nothing", 404),
        ("POST", "/api/v2/runs", 404),
        ("POST", "/api/v1/runs/", 404),
        ("DELETE", "/api/v1/runs", 405),
    ],
)
def test_an_unknown_path_or_method_is_answered_in_json(db, client, method, path, status):
    answer = client.generic(method, path)
    assert (answer.status_code, list(answer.json())) == (status, ["detail"])
