"""Somebody's agent. `python shop.py RUN_ID` runs one ticket, and `python shop.py` serves.

Effects are lines in the file LEDGER. DIE_AT names the moment at which the process is killed.
WAITS names steps that wait for a reply before the mail.
"""

import os
import signal
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from nixie_client import Client, current_call, current_run, effect


class CardDeclined(Exception):
    def __init__(self, reason, *, retry_in):
        super().__init__(f"Declined: {reason}")
        self.retry_in = retry_in


@dataclass
class Charge:
    id: str
    amount: Decimal


def write(what):
    with open(os.environ["LEDGER"], "a") as file:
        file.write(f"{what}\n")


def ledger():
    return Path(os.environ["LEDGER"]).read_text().splitlines()


def moment(name):
    if os.environ.get("DIE_AT") == name:
        os.kill(os.getpid(), signal.SIGKILL)


@effect("charge", compensate_with="refund", timeout=float(os.environ.get("TIMEOUT", 60)))
def charge(customer: str, amount: Decimal) -> Charge:
    moment("before the effect")
    write(f"charge {amount}")
    moment("after the effect")
    return Charge(current_call().reference, amount)


@effect("refund")
def refund(payload: dict, result: Charge) -> dict:
    write(f"refund {result.amount!r} to {payload['customer']}")
    return {}


@effect("mail")
def mail(words: str) -> None:
    write("mail")


def support(ticket):
    moment("before the call")
    charge(ticket["customer"], Decimal("5.00"))
    moment("after the receipt")
    run = current_run()
    run.result = [run.wait_for(name, "reply") for name in os.environ.get("WAITS", "").split()]
    mail(os.environ.get("WORDS", f"About {run.run_id}"))
    moment("after the mail")


TICKET = {"customer": "ana"}

if __name__ == "__main__":
    nixie = Client()
    if len(sys.argv) > 1:
        with nixie.guard(sys.argv[1], "support", input=TICKET):
            support(TICKET)
    else:
        nixie.serve({"support": support})
