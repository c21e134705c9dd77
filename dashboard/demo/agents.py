"""Three agents of a small subscription business. Two have bugs, as real ones do."""

import time
from typing import Any

from django.utils import timezone

from evidence import workflow
from evidence.engine.workflows import WorkflowRun

PRICES = {"Starter": 1900, "Team": 4900, "Business": 14900}
_import_tries: dict[str, int] = {}


@workflow("support")
def support(run: WorkflowRun, ticket: dict[str, Any]) -> None:
    """Answer a ticket with the tool that a model chooses."""
    choice = run.step("decide", "route", ticket, intent="Decide how to answer the ticket")
    run.step(
        "reply",
        choice["tool"],
        choice["payload"],
        intent="Answer the customer",
        rationale=choice["why"],
        prompt_version="v3",
    )


@workflow("renewal")
def renewal(run: WorkflowRun, order: dict[str, Any]) -> None:
    """Charge for another month, and tell the customer."""
    draft = run.step("draft", "write", order, intent="Write the renewal notice")
    charge = {
        "customer": order["email"],
        "cents": PRICES[order["plan"]],
        "invoice": order["number"],
    }
    run.step("charge", "charge", charge, intent=f"Renew the {order['plan']} plan for a month")
    subject = f"Your plan is renewed (#{order['number']})"
    if order.get("stamp"):  # a bug: on resuming, this asks for another mail than before
        subject += f" at {timezone.now():%X.%f}"
    mail = {"to": order["email"], "subject": subject, "body": draft["text"]}
    run.step("notify", "mail", mail, intent="Tell the customer", prompt_version="v7")


@workflow("onboarding")
def onboarding(run: WorkflowRun, signup: dict[str, Any]) -> None:
    """Open an account, and welcome the customer."""
    customer = {"customer": signup["email"], "number": signup["number"]}
    run.step("account", "open_account", customer, intent="Open the customer's account")
    if signup.get("contacts"):
        _import_contacts(run.run_id)
    draft = run.step("draft", "write", signup, intent="Write the welcome")
    if signup.get("phone"):
        run.step(
            "code", "text", customer | {"phone": signup["phone"]}, intent="Send a sign-in code"
        )
    # A bug: some sign-ups come without a name.
    subject = f"Welcome, {signup['name'].split()[0]} (#{signup['number']})"
    mail = {"to": signup["email"], "subject": subject, "body": draft["text"]}
    run.step("welcome", "mail", mail, intent="Welcome the customer", prompt_version="v7")


def _import_contacts(run_id: str) -> None:
    """Hangs the first time, so that the run stops at `code_timeout`."""
    _import_tries[run_id] = _import_tries.get(run_id, 0) + 1
    if _import_tries[run_id] == 1:
        time.sleep(60)
