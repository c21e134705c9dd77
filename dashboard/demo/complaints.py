"""An agent that waits: for the customer's reply, for a person's yes, and for the next day."""

from datetime import timedelta
from typing import Any

from evidence import workflow
from evidence.engine.workflows import WorkflowRun


@workflow("complaint")
def complaint(run: WorkflowRun, case: dict[str, Any]) -> dict[str, Any]:
    """Ask what went wrong, make up for it, and follow up."""
    name = case["name"].split()[0]
    ticket = f"(#{case['number']})"
    question = {
        "to": case["email"],
        "subject": f"What went wrong? {ticket}",
        "body": f"Hello {name},\n\nWe are sorry. Could you tell us more?\n\nLarkspur",
    }
    run.step("ask", "mail", question, intent="Ask the customer what went wrong")
    reply = run.wait_for("reply", "reply", timeout=timedelta(days=2))
    if reply is None:
        return {"credited": 0}

    credit = {"customer": case["email"], "cents": reply["cents"], "number": case["number"]}
    run.step(
        "credit",
        "credit",
        credit,
        intent="Make up for the lost working time",
        rationale=f"The customer wrote: “{reply['text']}” Our status page bears that out.",
    )
    offer = {
        "to": case["email"],
        "subject": f"A month on us {ticket}",
        "body": f"Hello {name},\n\nWe have credited your account, and your next month is free."
        "\n\nLarkspur",
    }
    run.step(
        "offer",
        "offer",
        offer,
        intent="Offer a free month",
        rationale="A customer who complains is likely to leave.",
    )
    run.sleep("next-day", timedelta(days=1))
    follow_up = {"to": case["email"], "subject": f"Is all well? {ticket}", "body": "Do tell us."}
    run.step("follow-up", "mail", follow_up, intent="Ask whether all is well")
    return {"credited": reply["cents"]}
