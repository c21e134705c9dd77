"""A guarded agent that speaks the routes by hand, so that a test can stop it anywhere."""

from datetime import timedelta
from uuid import uuid4

from django.utils import timezone

from evidence.models import Attempt, Run, Step
from tests.support import drain

TOOLS = {
    "read": {"effect": "none"},
    "charge": {"compensate_with": "refund"},
    "pay": {"effect": "idempotent"},
}


class Agent:
    """One process's hold on one run."""

    def __init__(self, api, run_id="r", workflow="support"):
        self.api = api
        self.run_id = run_id
        self.workflow = workflow
        self.id = {"id": str(uuid4()), "name": "shop:1"}
        self.hold = str(uuid4())
        self.tickets = {}

    def post(self, route, **body):
        return self.api.post(f"/runs/{self.run_id}/{route}", body)

    def enter(self, **fields):
        return self.post("hold", hold=self.hold, agent=self.id, workflow=self.workflow, **fields)

    def ask(self, step_id, payload=None, *, again=False, **fields):
        """The tool is named by the step id's first word."""
        tool = step_id.split("-")[0]
        if not again:
            self.tickets[step_id] = str(uuid4())
        body = {
            "hold": self.hold,
            "ticket": self.tickets[step_id],
            "step_id": step_id,
            "tool": tool,
            "payload": payload or {"for": step_id},
            "declared": TOOLS.get(tool, {}),
        }
        return self._ok(self.post("calls", **body | fields))

    def report(self, step_id, outcome="accepted", **fields):
        if outcome == "accepted" and not fields:
            fields = {"result": {"id": f"id of {step_id}"}}
        sent = self.post("receipts", ticket=self.tickets[step_id], outcome=outcome, **fields)
        return self._ok(sent)["action"]

    def do(self, step_id, payload=None, **fields):
        """Ask and, if told to, call. Returns what it was told."""
        told = self.ask(step_id, payload, **fields)
        if told["action"] == "call":
            self.report(step_id)
        return told["action"]

    def leave(self, outcome="succeeded", **fields):
        return self._ok(self.post("leave", hold=self.hold, outcome=outcome, **fields))["action"]

    def heartbeat(self, **fields):
        body = {"agent": self.id, "holds": [self.hold], **fields}
        return self._ok(self.api.post("/agents/heartbeat", body))["lost"]

    def jobs(self, **fields):
        body = {"agent": self.id, "workflows": [self.workflow], "limit": 10, **fields}
        return self._ok(self.api.post("/agents/work", body))["jobs"]

    def go_silent(self):
        """Its hold lapses, and a worker notices."""
        held = Run.objects.filter(run_id=self.run_id).exclude(held_until=None)
        held.update(held_until=timezone.now() - timedelta(minutes=1))
        drain()

    def restarted(self, **fields):
        """Another process, which holds the same run."""
        other = Agent(self.api, self.run_id, self.workflow)
        self._ok(other.enter(**fields))
        return other

    def _ok(self, response):
        assert response.status_code == 200, response.text
        return response.json()


def pass_the_time_limits():
    """As if every call had begun long ago."""
    long_ago = timezone.now() - timedelta(minutes=1)
    Attempt.objects.filter(ended_at=None).update(deadline=long_ago)
    Step.objects.exclude(live_until=None).update(live_until=long_ago)
