"""A guarded agent, written as a user would: its own process, its own tools, and only the client.

It sells extra seats. On two tickets it comes to harm: once it is killed just after the card was
charged, and once it is interrupted after the mail, which it then asks for in other words.
"""

import os
import signal
import smtplib
import sys
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from email.message import EmailMessage
from email.utils import make_msgid
from itertools import cycle
from typing import Any

import httpx
from nixie_client import Client, NixieError, current_call, effect

from dashboard.demo.tickets import DIES, INTERRUPTED, SEAT

WORKFLOW = "extra-seats"
TIMEOUT = 10  # seconds
# A model never says a thing twice in the same words.
WORDINGS = cycle(
    [
        "Hello {name},\n\nWe have added {seats} seats to your plan.\n\nLarkspur",
        "Hello {name},\n\nYour plan now has {seats} more seats.\n\nLarkspur",
        "Hello {name},\n\nYour {seats} new seats are ready for your team.\n\nLarkspur",
    ]
)
mishap: ContextVar[str | None] = ContextVar("mishap", default=None)  # a resumed run has none
_http = httpx.Client(timeout=TIMEOUT, trust_env=False)


@effect("charge_card", compensate_with="refund_card", timeout=TIMEOUT)
def charge_card(customer: str, cents: int, invoice: int) -> dict[str, Any]:
    """This provider notes the key, but does not drop repeats."""
    charge = {"customer": customer, "cents": cents, "invoice": invoice}
    receipt = _post("/cards", charge, key=current_call().key)
    if mishap.get() == DIES:
        print("The helpdesk agent is killed in the middle of a charge, on purpose.", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return receipt


@effect("refund_card", effect="idempotent", timeout=TIMEOUT)
def refund_card(payload: dict[str, Any], result: dict[str, Any] | None) -> dict[str, Any]:
    """A charge that an operator vouched for may have no result."""
    refund = {"payload": payload, "result": result or {"id": f"invoice {payload['invoice']}"}}
    return _post("/refunds", refund, key=current_call().key)


@effect("send_mail", not_applied=smtplib.SMTPDataError, timeout=TIMEOUT)
def send_mail(to: str, subject: str, body: str) -> dict[str, Any]:
    """Hand a mail to the stand-in mail server."""
    message = EmailMessage()
    message["From"] = "Larkspur <hello@larkspur.example>"
    message["To"] = to
    message["Subject"] = subject
    message["Message-ID"] = make_msgid(domain="larkspur.example")
    message.set_content(body)
    port = int(os.environ["DEMO_SMTP_PORT"])
    with smtplib.SMTP("127.0.0.1", port, "larkspur.example", timeout=TIMEOUT) as server:
        server.send_message(message)
    return {"id": str(message["Message-ID"])}


def add_seats(ticket: dict[str, Any]) -> None:
    """Charge for the seats, and tell the customer."""
    charge_card(ticket["email"], ticket["seats"] * SEAT, ticket["number"])
    subject = f"Your new seats (#{ticket['number']})"
    send_mail(ticket["email"], subject, next(WORDINGS).format(**ticket))
    if mishap.get() == INTERRUPTED:
        sys.exit()


def work(nixie: Client, url: str) -> None:
    """Take new tickets, and serve the runs that may go on, until stopped."""
    threading.Thread(target=_take_tickets, args=[nixie, url], daemon=True).start()
    nixie.serve({WORKFLOW: add_seats})


def _take_tickets(nixie: Client, url: str) -> None:
    while True:
        with suppress(httpx.HTTPError):  # Nixie or the stand-ins are starting
            _http.get(f"{url}/healthz", headers={"Host": "localhost"}).raise_for_status()
            if given := _post("/ticket", {}):
                mishap.set(given["mishap"])
                _handle(nixie, given["ticket"])
        time.sleep(1)


def _handle(nixie: Client, ticket: dict[str, Any]) -> None:
    run_id = f"seats-{ticket['number']}"
    metadata = {"ticket": ticket["number"], "channel": "helpdesk"}
    guard = nixie.guard(run_id, WORKFLOW, input=ticket, subject=ticket["email"], metadata=metadata)
    with suppress(NixieError, smtplib.SMTPDataError, SystemExit), guard:  # the desk has the rest
        add_seats(ticket)


def _post(path: str, body: dict[str, Any], key: str = "") -> Any:
    url = f"http://127.0.0.1:{os.environ['DEMO_HTTP_PORT']}{path}"
    headers = {"Authorization": f"Bearer {os.environ['DEMO_TOKEN']}", "Idempotency-Key": key}
    return _http.post(url, json=body, headers=headers).raise_for_status().json()
