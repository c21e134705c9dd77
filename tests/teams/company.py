"""Two teams. Every name and text of a team's work holds the team's name."""

from types import SimpleNamespace
from typing import Any
from uuid import uuid4

from django.test import Client

from dashboard.access import accounts
from dashboard.models import Delivery, Report, Schedule, Token, User
from deadletters.models import AuditEntry, Batch, Rule
from evidence import Rejected, Unknown, tool
from evidence.models import Approval, Event, Run, Signal
from tests.guard.agent import Agent
from tests.support import PASSWORD, Api, drain, letter_of, step_of

OURS = "otter"
THEIRS = "zebra"
NOWHERE = "127.0.0.1:9"  # nothing is sent there: no test runs these sources or this mail server
TEAM = """
[teams.{name}]
workflows = ["{name}-flow", "{name}-agent"]
sources = ["{name}-queue"]
mail_to = ["{name}@example.com"]
[workflows.{name}-flow]
tools = ["{name}-charge", "{name}-mail", "{name}-refund"]
[sources.{name}-queue]
kind = "webhook"
url = "http://{nowhere}/"
secret_env = "SOURCE_SECRET"
"""


class Company:
    def __init__(self, configure):
        self._configure = configure
        self.calls = []
        for team in (OURS, THEIRS):
            tool(f"{team}-charge")(self._tool(f"{team}-charge"))
            tool(f"{team}-mail")(self._tool(f"{team}-mail"))
            tool(f"{team}-refund", approve=True)(self._tool(f"{team}-refund"))
        self.setup()

    def setup(self, toml="", teams=(OURS, THEIRS), mail=f"smtp://{NOWHERE}"):
        tables = [TEAM.format(name=name, nowhere=NOWHERE) for name in teams]
        server = f'mail = {{ url = "{mail}", sender = "nixie@example.com" }}'
        self._configure("\n".join([server, "engine.agent_lease = 3600", toml, *tables]))

    def _tool(self, name):
        def call(payload: dict[str, Any]) -> dict[str, Any]:
            self.calls.append(name)
            if payload.get("fails") == "for good":
                raise Rejected(f"{name} says no")
            if payload.get("fails"):
                raise Unknown(f"{name} did not answer")
            return {"id": f"{name}-receipt", "password": "hunter22"}

        return call

    def user(self, *teams, role="admin"):
        name = "-".join([*teams, role])
        return User.objects.filter(username=name).first() or accounts.add_user(
            actor=accounts.COMMAND_LINE, name=name, role=role, password=PASSWORD, teams=teams
        )

    def browser(self, *teams, role="admin"):
        client = Client()
        user = self.user(*teams, role=role)
        client.force_login(user, "django.contrib.auth.backends.ModelBackend")
        return client

    def api(self, *teams, role="agent"):
        name = "-".join([*teams, role, uuid4().hex[:6]])
        token = Token(name=name, role=role, teams=list(teams))
        return Api(accounts.add_token(actor=accounts.COMMAND_LINE, token=token))

    def fail(self, team, run_id, how="for good", before=("charge",)):
        """The letter of a run that charged, and then failed to mail."""
        steps = [*(step(team, name) for name in before), step(team, "mail", fails=how)]
        body = {"run_id": run_id, "workflow": f"{team}-flow", "subject": "ann@example.com"}
        assert self.api(team).post("/runs", body | {"steps": steps}).status_code == 201
        drain()
        return letter_of(run_id)

    def plant(self, team):
        """Work of every kind, made through the team's own token and account."""
        agent = self.api(team)
        browser = self.browser(team)
        letter = self.fail(team, f"{team}-run")
        doubt = self.fail(team, f"{team}-doubt", "perhaps")
        waits = {"run_id": f"{team}-waits", "workflow": f"{team}-flow", "open": True}
        agent.post("/runs", waits | {"steps": [step(team, "refund")]})
        agent.post(f"/runs/{team}-waits/signals", signal_id=f"{team}-news", name="paid")
        agent.post("/dead-letters", record(team))
        drain()
        guard = Agent(agent, f"{team}-guarded", f"{team}-agent")
        guard.enter()
        guard.ask("call", tool=f"{team}-own-tool", declared={"timeout": 3600})
        guard.jobs()
        charge = step_of(f"{team}-run", "charge")
        event = Event.objects.create(step=charge, kind="report", source=team, needs_review=True)

        def send(path, **form):
            answer = browser.post(path, {"reason": f"{team} had to"} | form)
            assert answer.status_code == 302, answer.text
            return answer.url

        send(f"/dead-letters/{letter.pk}/work/", do="note", text=f"A note of {team}")
        send(f"/causes/{letter.cause_id}/work/", do="note", text=f"A note of {team}")
        batch = send("/batches/preview/", action="discard", of="selected", ids=letter.pk)
        send(f"{batch}control/", do="confirm")
        send(f"{batch}control/", do="pause")
        send("/rules/new/", **rule_form(f"{team}-rule"), reason="")
        send(send("/reports/schedules/new/", **schedule_form(team)) + "send/")
        send("/providers/pause-workflow/", workflow=f"{team}-agent")
        send("/alerts/test/")
        failure = Delivery.objects.filter(team=team).latest("pk")
        Delivery.objects.filter(pk=failure.pk).update(tried_at=failure.created_at, error=team)
        return SimpleNamespace(
            team=team,
            run=letter.run.run_id,
            letter=letter.pk,
            doubt=doubt.pk,
            cause=letter.cause_id,
            step=charge.pk,
            event=event.pk,
            waiting=Run.objects.get(run_id=f"{team}-waits").pk,
            approval=Approval.objects.latest("pk").pk,
            signal=Signal.objects.latest("pk").pk,
            batch=Batch.objects.latest("pk").pk,
            rule=Rule.objects.latest("pk").pk,
            schedule=Schedule.objects.latest("pk").pk,
            report=Report.objects.latest("pk").pk,
            failure=failure.pk,
            entry=AuditEntry.objects.latest("pk").pk,
            user=self.user(team, role="viewer").pk,
            token=Token.objects.filter(teams=[team]).latest("pk").pk,
            guard=guard,
        )


def step(team, name, **payload):
    payload = {"to": "ann@example.com", "about": team} | payload
    return {"step_id": name, "tool": f"{team}-{name}", "payload": payload}


def record(team, **fields):
    return {
        "taskId": f"{team}-task",
        "source": f"{team}-queue",
        "subject": "ann@example.com",
        "failureReason": {"errorMessage": "It broke.", "provider": "shared"},
        "executionTrace": {"completedSteps": [], "unknownSteps": ["charge"]},
    } | fields


def rule_form(name):
    return {"name": name, "condition": "delay", "delay": 1, "action": "discard", "cap": 5}


def schedule_form(team):
    recipients = f"{team}-lead@example.com"
    return {"name": f"{team}-report", "cron": "0 8 * * *", "zone": "UTC", "recipients": recipients}
