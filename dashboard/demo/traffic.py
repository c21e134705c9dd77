"""The demo's customers: a steady flow that goes well, and a round of everything that can fail."""

import logging
import random
import time
from datetime import timedelta
from itertools import count
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import Error, connection, transaction
from django.utils import timezone

from dashboard.access.accounts import COMMAND_LINE
from dashboard.demo import past_letters
from dashboard.demo.agents import PRICES
from dashboard.demo.colleague import COLLEAGUE, Colleague
from dashboard.demo.standins import DROPPED, FAILED_LATE, LOST, StandIns
from deadletters.context import ownership
from deadletters.models import Cause
from deadletters.outside import intake, records
from evidence import policy
from evidence.guard import entering, holds, lapses
from evidence.guard.messages import Agent, HoldRequest
from evidence.models import Run
from evidence.submissions import start_run

FIRST = "Amara Bruno Chen Dalia Emil Farah Goran Hana Ines Jonas Kofi Lena Mateo Noor Oskar Priya"
LAST = "Adeyemi Berg Costa Dubois Eriksen Fischer Garcia Haddad Ito Jensen Kowalski Larsen Moreau"
QUESTIONS = ["Where is my invoice?", "How do I add a teammate?", "Can I export my data?"]
WORKFLOWS = ["renewal", "support", "onboarding"]
OUTAGE_RUNS = 400  # the rush that an outage meets with; after it, the usual flow


class Traffic:
    """Starts runs, and tells the stand-ins how each should fare."""

    def __init__(self, stand_ins: StandIns) -> None:
        self._stand_ins = stand_ins
        self._colleague = Colleague()
        self._numbers = count(1001 + Run.objects.count())

    def flow(self) -> None:
        """Start a run every two seconds, for ever. A new demo begins with a round of failures."""
        self._stand_ins.wants_failures = past_letters.are_the_only_work()
        rush = 0
        for tick in count():
            if self._stand_ins.outage:
                rush += 1
            else:
                rush = 0
            try:
                if self._stand_ins.wants_failures:
                    self._stand_ins.wants_failures = False
                    self.start_failures()
                self._colleague.look()
                if 0 < rush <= OUTAGE_RUNS:
                    self.start("renewal")
                elif tick % 20 == 0:
                    self.start(random.choice(WORKFLOWS))
            except Error as error:
                logging.getLogger(__name__).warning("The database did not answer: %s", error)
                connection.close()
            time.sleep(0.1)

    def start_failures(self) -> None:
        """Start runs that between them fail in every way."""
        greylisted = ["451 4.7.1 Greylisted, please try again later"] * 3
        full = "552 5.2.2 <{to}>: mailbox is full"
        declined = (402, "card_declined", "The card was declined.")
        no_quota = (429, "insufficient_quota", "You have used up your quota.")

        def copy_to_partner(said: Any) -> Any:
            said["payload"]["cc"] = "deals@example.org"
            return said | {"why": "Our partner may want to know about this customer."}

        def invent_tool(said: Any) -> Any:
            return said | {"tool": "issue_credit", "why": "A credit would calm the customer."}

        # How many runs, of which workflow, meet where with which mishaps.
        failures: list[tuple[int, str, str, list[Any]]] = [
            (4, "renewal", "mail", [full]),
            (2, "renewal", "mail", [LOST]),
            (2, "renewal", "mail", [DROPPED]),  # the same doubt, but these did not arrive
            (1, "renewal", "/charges", [FAILED_LATE]),
            (2, "renewal", "/charges", [declined]),
            (2, "renewal", "/charges", [LOST]),  # resent under its key: no letter
            (1, "onboarding", "/accounts", [LOST]),  # a look-up ends this doubt
            (3, "onboarding", "mail", greylisted),
            (1, "onboarding", "model", [lambda _: "Sure! Here is a friendly welcome:"] * 3),
            (2, "support", "model", [copy_to_partner]),
            (1, "support", "model", [invent_tool]),
            (1, "support", "model", [no_quota]),
        ]
        for times, workflow, where, mishaps in failures:
            for _ in range(times):
                self.start(workflow, where, *mishaps)
        for number in range(2):
            down = (503, "unavailable", "The carrier is unreachable.")
            self.start("onboarding", "/texts", down, phone=f"+1 202 555 014{number}")
        self.start("renewal", "mail", *greylisted[:2], expires_in=3)
        self.start("renewal", "mail", greylisted[0], stamp=True)
        self.start("onboarding", contacts=48_000)
        self.start("onboarding", name=None)
        self.abandon()
        self.crash()
        self.report()
        for postcode in ("10115", "75011", "1012 AB", ""):  # without one, a replay dies again
            self._stand_ins.shipments.fail(self._customer(), postcode=postcode)
        self._colleague.stage(lambda: self.start("complaint"))

    def start(
        self, workflow: str, where: str = "", *mishaps: Any, expires_in: int = 0, **more: Any
    ) -> str:
        """Start a run for a new customer, and return its id.

        `more` adds to its input, or with None takes away."""
        about = self._customer()
        if workflow == "support":
            about["question"] = random.choice(QUESTIONS)
        if mishaps:
            self._stand_ins.plan(where, about["number"], *mishaps)
        run_id = f"{workflow}-{about['number']}"
        start_run(
            run_id,
            workflow,
            {name: value for name, value in (about | more).items() if value is not None},
            subject=about["email"],
            metadata={"plan": about["plan"], "customer": about["number"]},
            expires_at=timezone.now() + timedelta(seconds=expires_in) if expires_in else None,
        )
        return run_id

    def abandon(self) -> None:
        """An agent that runs elsewhere opens an account, and is not heard from again."""
        about = self._customer()
        account = {"customer": about["email"], "number": about["number"]}
        step = {"step_id": "account", "tool": "open_account", "payload": account}
        steps = [step | {"decision": {"decided_at": timezone.now() - timedelta(seconds=1)}}]
        run_id = f"concierge-{about['number']}"
        start_run(run_id, "concierge", steps=steps, open=True, subject=about["email"])

    def crash(self) -> None:
        """An agent that runs elsewhere takes a run up twice, and dies each time before any step."""
        about = self._customer()
        run_id = f"export-{about['number']}"
        for _ in range(policy.MAX_CRASHES):
            agent = Agent(id=uuid4(), name="exporter")
            request = HoldRequest(
                hold=uuid4(), agent=agent, workflow="export", input=about, subject=about["email"]
            )
            with transaction.atomic():
                entering.enter(run_id, request)
                lapses.end_hold(holds.lock(run_id))

    def report(self) -> None:
        """A billing system that runs elsewhere reports a failure of its own."""
        about = self._customer()
        record = {
            "taskId": f"invoice-{about['number']}",
            "source": "billing",
            "workflow": "invoicing",
            "subject": about["email"],
            "metadata": {"plan": about["plan"], "customer": about["number"]},
            "originalPayload": about,
            "failureReason": {"errorCode": "Timeout", "errorMessage": "The PDF was not rendered."},
            "executionTrace": {"completedSteps": ["book"]},
        }
        intake.take([records.read(record)], actor=COMMAND_LINE)
        cause = Cause.objects.filter(workflow="invoicing").latest("pk")
        if not cause.owner:
            ticket = f"{settings.LINK_URL}/demo/runbook/#billing"
            ownership.assign(cause, actor=COLLEAGUE, owner="Billing team", ticket=ticket)

    def _customer(self) -> dict[str, Any]:
        name = f"{random.choice(FIRST.split())} {random.choice(LAST.split())}"
        email = f"{name.lower().replace(' ', '.')}@example.com"
        plan = random.choice(list(PRICES))
        return {"number": next(self._numbers), "name": name, "email": email, "plan": plan}
