"""The tools of the example agents. In place of a provider, they print what they do."""

import os
import sys
from collections.abc import Callable

from nixie_client import Client, effect

MODEL = os.environ.get("MODEL", "gpt-5-mini")
INSTRUCTIONS = "Look up the customer's order, charge its price, and tell them by mail."


def find_order(customer: str) -> dict:
    """Look up the customer's order."""
    return {"customer": customer, "cents": 500}


@effect("charge")
def charge(customer: str, cents: int) -> dict:
    """Charge the customer's card."""
    print(f"Charged {customer} {cents} cents.")
    return {"id": "ch_1"}


@effect("mail")
def mail(customer: str, text: str) -> dict:
    """Send the customer a mail."""
    print(f"Mailed {customer}: {text}")
    return {"id": "msg_1"}


def main(support: Callable[[str], str]) -> None:
    """With a run's id and a ticket, settle it. With neither, wait for runs that may go on."""
    nixie = Client()
    if len(sys.argv) == 1:
        nixie.serve({"support": support})
        return
    run_id, ticket = sys.argv[1:]
    with nixie.guard(run_id, "support", input=ticket):
        print(support(ticket))
