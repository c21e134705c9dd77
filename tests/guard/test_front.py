"""The web process's own way in: the same answers as Django's, and waits that hold no thread."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from uuid import uuid4

import httpx
import pytest

from evidence.guard import agents
from evidence.models import ServingAgent
from tests.guard.agent import Agent
from tests.support import act, drain, until

MANY = 100  # more than the process has threads


class OverHttp:
    """As `tests.support.Api`, through a real server."""

    def __init__(self, stack, token):
        self.token = token
        headers = {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(
            base_url=f"{stack.url}/api/v1", headers=headers, timeout=50, verify=False
        )

    def post(self, path, body):
        return self.http.post(path, json=body)


@pytest.fixture
def served(stack, api):
    stack.start(parts=["web"])
    return OverHttp(stack, api("agent").token)


def begin_request(stack, path, headers, body=b""):
    sender = socket.create_connection(("127.0.0.1", stack.port), timeout=50)
    lines = [f"POST {path} HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]
    sender.sendall("\r\n".join(lines).encode() + body)
    return sender


def test_waiting_agents_and_stalled_uploads_hold_no_thread(stack, served):
    agent = Agent(served)
    agent.enter()
    agent.leave("failed", error={"code": "KeyError"})
    with ExitStack() as sockets:
        waiting = []
        for number in range(MANY):
            process = {"id": str(uuid4()), "name": f"shop:{number}"}
            body = json.dumps({"agent": process, "workflows": ["support"]}).encode()
            headers = [f"Authorization: Bearer {served.token}", f"Content-Length: {len(body)}"]
            sender = begin_request(stack, "/api/v1/agents/work?wait=60", headers, body)
            waiting.append(sockets.enter_context(sender))
            sockets.enter_context(begin_request(stack, "/accounts/login/", ["Content-Length: 9"]))
        until(lambda: ServingAgent.objects.count() == MANY)
        assert httpx.get(f"{stack.url}/healthz", verify=False).is_success

        act("replay", "r")
        answered, _, _ = select.select(waiting, [], [], 50)
        response = HTTPResponse(answered[0])
        response.begin()
        assert (len(answered), json.load(response)["jobs"][0]["run_id"]) == (1, "r")
    until(lambda: len(agents.presence("support").serving) < 5)  # all but the answered hung up


def test_a_step_is_answered_when_its_receipt_is_committed(world, served):
    served.post("/runs", {"run_id": "r", "workflow": "shop", "open": True})
    step = {"step_id": "mail", "tool": "mail", "payload": {}}
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(served.post, "/runs/r/steps?wait=60", step)
        until(lambda: drain() or answer.done())
    assert (answer.result().status_code, answer.result().json()["status"]) == (201, "accepted")
    assert served.post("/runs/r/steps", step).json() == answer.result().json()


def test_both_ways_in_give_the_same_answers_and_refusals(served, api):
    direct = api("agent")
    agent = Agent(served)
    agent.enter()
    agent.do("charge")
    call = {"hold": agent.hold, "ticket": str(uuid4()), "step_id": "charge", "tool": "charge"}
    call |= {"payload": {"for": "charge"}, "declared": {}}
    hold = {"hold": str(uuid4()), "agent": agent.id, "workflow": "support"}
    for path, body in [
        ("/runs", {"run_id": "r", "workflow": "support", "open": True}),
        ("/runs", {"run_id": "r", "workflow": "another", "open": True}),
        ("/runs/r/calls", call),
        ("/runs/r/calls", call | {"ticket": "none"}),
        ("/runs/r/calls?wait=soon", call),
        ("/runs/nobody/calls", call),
        ("/runs/r/hold", hold),
        ("/agents/heartbeat", {"agent": agent.id, "holds": [agent.hold, hold["hold"]]}),
    ]:
        ours, djangos = served.post(path, body), direct.post(path, body)
        assert (ours.status_code, ours.json()) == (djangos.status_code, djangos.json())
    assert served.http.post("/runs/r/calls", headers={"Authorization": "Bearer x"}).is_client_error
    assert served.http.post("/runs/r/calls", content=b" " * 11 * 2**20).status_code == 413
