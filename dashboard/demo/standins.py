"""Stand-ins for mail, payments, a CRM, texts, billing, a queue and a model, on loopback."""

import json
import random
import re
from collections import defaultdict, deque
from collections.abc import Callable
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope

from dashboard.demo.ledger import Ledger
from dashboard.demo.shipments import Shipments
from dashboard.demo.tickets import Tickets

LOST = "Reply lost"  # the effect happens, and the connection closes
DROPPED = "Dropped"  # the connection closes as with LOST, but the mail is not kept
FAILED_LATE = "Answered 500"  # the effect happens, and the answer is an error
OPERATORS = "ops@larkspur.example"  # they get Nixie's own mail, even in an outage
SQS = "AmazonSQS."  # its operations are named in a header, which stands for a path here
HELP_PAGES = 4096  # tokens that the model is said to read from its cache at each call
BUSY = 0.06  # the share of calls that get a 429

Answer = tuple[int, dict[str, Any]] | None  # a status and a body; None closes the connection
# By path: the kind of effect, and its summary for the ledger.
EFFECTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "/charges": (
        "Charge",
        lambda body: f"{body['cents'] / 100:.2f} from {body['customer']} (#{body['invoice']})",
    ),
    "/refunds": (
        "Refund",
        lambda body: f"of {body['result']['id']} to {body['payload']['customer']}",
    ),
    "/accounts": ("Account", lambda body: f"for {body['customer']} (#{body['number']})"),
    "/closures": (
        "Closure",
        lambda body: f"for {body['payload']['customer']} (#{body['payload']['number']})",
    ),
    "/billing": ("Invoice", lambda body: f"{body['type']} of {body['taskId']}"),
    "/credits": ("Credit", lambda body: f"for {body['customer']} (#{body['number']})"),
    "/credit-reversals": ("Reversal", lambda body: f"of {body['result']['id']}"),
    "/texts": ("Text", lambda body: f"to {body['phone']} (#{body['number']})"),
}
EFFECTS["/cards"] = EFFECTS["/charges"]  # the guarded agent's provider
IDEMPOTENT = ("/charges", "/refunds")  # these drop the repeats of a key


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class StandIns:
    """All the providers. They work, but for an outage, a few 429s and the planned mishaps."""

    def __init__(self, ledger: Ledger, token: str) -> None:
        self.ledger = ledger
        self.token = token
        self.outage = False
        self.wants_failures = False
        self.tickets = Tickets()
        self.shipments = Shipments(ledger)
        self._mishaps: dict[tuple[str, int], deque[Any]] = defaultdict(deque)

    def serve(self, *, smtp_port: int, http_port: int) -> ThreadingHTTPServer:
        """Start the mail server. Returns the HTTP server, for the caller to run."""

        class Handler(_Handler):
            stand_ins = self

        Controller(
            self, hostname="127.0.0.1", port=smtp_port, server_hostname="mail.example"
        ).start()
        return _Server(("127.0.0.1", http_port), Handler)

    def plan(self, where: str, number: int, *mishaps: Any) -> None:
        """Say what the next calls about this order, ticket or sign-up meet with.

        `where` is "mail", "model" or a path. A mishap is LOST, DROPPED, FAILED_LATE, an SMTP
        reply, the arguments of `refusal`, or a function that spoils what the model says."""
        self._mishaps[where, number].extend(mishaps)

    def _next(self, where: str, number: Any) -> Any:
        planned = self._mishaps.get((where, number))
        return planned.popleft() if planned else None

    async def handle_DATA(self, server: SMTP, _: object, envelope: Envelope) -> str:
        """Take or refuse a mail. aiosmtpd calls this by name."""
        message = message_from_bytes(envelope.original_content or b"", policy=policy.default)
        subject = str(message["Subject"])
        to = ", ".join(envelope.rcpt_tos)
        if to == OPERATORS:
            self.ledger.add("Notice", f"{subject} ({message['Date']})", id=message["Message-ID"])
            return "250 2.0.0 Queued"
        if self.outage:
            return "421 4.3.2 Service not available, try again later"
        mishap = None
        if number := re.search(r"#(\d+)", subject):
            mishap = self._next("mail", int(number[1]))
        if mishap not in (None, LOST, DROPPED):
            return mishap.format(to=to)
        if mishap != DROPPED:
            summary = f"to {to}: {subject}"
            self.ledger.add("Mail", summary, id=message["Message-ID"], note=mishap or "")
        if mishap and server.transport:
            server.transport.close()
        return f"250 2.0.0 Queued as {random.getrandbits(40):X}"

    def answer(self, path: str, key: str, body: Any) -> Answer:
        """Answer an HTTP request. `key` is its idempotency key."""
        if path.startswith("/accounts?key="):
            return self._look_up(unquote(path.removeprefix("/accounts?key=")))
        if path.startswith(SQS):
            return 200, self.shipments.answer(path.removeprefix(SQS), body)
        if path == "/ledger":
            return 200, self.ledger.report(body["q"]) | {"outage": self.outage}
        if path in ("/outage_on", "/outage_off"):
            self.outage = path == "/outage_on"
            return 200, {}
        if path == "/trouble":
            self.wants_failures = True
            self.tickets.add_trouble()
            return 200, {}
        if path == "/ticket":
            return 200, self.tickets.take()
        if path in EFFECTS:
            return self._effect(path, key, body)
        return self._model(body)

    def _look_up(self, key: str) -> Answer:
        if entry := self.ledger.under(key):
            return 200, {"id": entry["id"]}
        return 404, {}

    def _effect(self, path: str, key: str, body: Any) -> Answer:
        kind, summarise = EFFECTS[path]
        mishap = self._next(path, body.get("number") or body.get("invoice"))
        if isinstance(mishap, tuple):
            return refusal(*mishap)
        if path == "/charges" and not mishap and random.random() < BUSY:
            return refusal(429, "rate_limit", "Too many requests.")
        with self.ledger.lock:
            entry = self.ledger.under(key) if path in IDEMPOTENT else None
            if entry is None:
                entry = self.ledger.add(kind, summarise(body), key=key, note=mishap or "")
        if mishap == FAILED_LATE:
            return refusal(500, "api_error", "Something went wrong on our side.")
        if mishap == LOST:
            return None
        return 200, {"id": entry["id"]}

    def _model(self, request: Any) -> Answer:
        asked = json.loads(request["messages"][-1]["content"])
        mishap = self._next("model", asked["number"])
        if isinstance(mishap, tuple):
            return refusal(*mishap)
        if not mishap and "question" in asked and random.random() < 2 * BUSY:
            return refusal(429, "rate_limit_exceeded", "Rate limit reached.")
        text = f"Hello {asked.get('name', 'there')},\n\nAll is in order. Thank you!\n\nLarkspur"
        said: Any = {"text": text}
        if "question" in asked:
            subject = f"Re: {asked['question']} (#{asked['number']})"
            mail = {"to": asked["email"], "subject": subject, "body": text}
            said = {"tool": "mail", "payload": mail, "why": "The help pages answer this."}
        if mishap:
            said = mishap(said)
        content = said if isinstance(said, str) else json.dumps(said)
        usage = {
            "prompt_tokens": HELP_PAGES + len(str(request)) // 4,
            "prompt_tokens_details": {"cached_tokens": HELP_PAGES},
            "completion_tokens": len(content) // 4,
        }
        return 200, {"choices": [{"message": {"content": content}}], "usage": usage}


def refusal(status: int, code: str, message: str) -> Answer:
    """An error, in the shape that Stripe and OpenAI give theirs."""
    return status, {"error": {"code": code, "message": message}}


class _Handler(BaseHTTPRequestHandler):
    stand_ins: StandIns

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        answer = refusal(401, "invalid_key", "Wrong token.")
        if self._has_token():
            try:
                key = self.headers["Idempotency-Key"] or ""
                path = self.headers["X-Amz-Target"] or self.path
                answer = self.stand_ins.answer(path, key, json.loads(body or "{}"))
            except (LookupError, TypeError, ValueError) as error:
                answer = refusal(400, "invalid_request", f"The stand-in cannot use this: {error!r}")
        if answer:
            status, reply = answer
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            if status == 500:
                self.send_header("Stripe-Should-Retry", "false")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST

    def _has_token(self) -> bool:
        """To SQS, the token is the id of the access key."""
        given = self.headers["Authorization"] or ""
        token = self.stand_ins.token
        return given == f"Bearer {token}" or f" Credential={token}/" in given

    def log_message(self, *_: Any) -> None:
        pass
