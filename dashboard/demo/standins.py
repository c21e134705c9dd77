"""Stand-ins for a mail server, payments, a CRM, texts, billing and a model, on loopback."""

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

LOST = "Reply lost"  # the effect happens, and the connection closes
FAILED_LATE = "Answered 500"  # the effect happens, and the answer is an error
OPERATORS = "ops@larkspur.example"  # they get Nixie's own mail, even in an outage
BUSY = 0.06  # the share of calls that get a 429

Answer = tuple[int, dict[str, Any]] | None
EFFECTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "/charges": (
        "Charge",
        lambda b: f"{b['cents'] / 100:.2f} from {b['customer']} (#{b['invoice']})",
    ),
    "/refunds": ("Refund", lambda b: f"of {b['result']['id']} to {b['payload']['customer']}"),
    "/accounts": ("Account", lambda b: f"for {b['customer']} (#{b['number']})"),
    "/closures": (
        "Closure",
        lambda b: f"for {b['payload']['customer']} (#{b['payload']['number']})",
    ),
    "/billing": ("Invoice", lambda b: f"{b['type']} of {b['taskId']}"),
    "/texts": ("Text", lambda b: f"to {b['phone']} (#{b['number']})"),
}


class StandIns:
    def __init__(self, ledger: Ledger, token: str) -> None:
        self.ledger = ledger
        self.token = token
        self.outage = False
        self.wants_trouble = False
        self._mishaps: dict[tuple[str, int], deque[Any]] = defaultdict(deque)

    def serve(self, smtp_port: int, http_port: int) -> ThreadingHTTPServer:
        Controller(
            self, hostname="127.0.0.1", port=smtp_port, server_hostname="mail.example"
        ).start()
        handler = type("Handler", (_Handler,), {"stand_ins": self})
        server = type("Server", (ThreadingHTTPServer,), {"request_queue_size": 256})
        return server(("127.0.0.1", http_port), handler)

    def plan(self, where: str, number: int, *mishaps: Any) -> None:
        """What the next calls about this order, ticket or sign-up meet with."""
        self._mishaps[where, number].extend(mishaps)

    def _next(self, where: str, number: Any) -> Any:
        planned = self._mishaps.get((where, number))
        return planned.popleft() if planned else None

    async def handle_DATA(self, server: SMTP, _: object, envelope: Envelope) -> str:
        message = message_from_bytes(envelope.original_content or b"", policy=policy.default)
        subject, to = str(message["Subject"]), ", ".join(envelope.rcpt_tos)
        number = re.search(r"#(\d+)", subject)
        if to == OPERATORS:
            self.ledger.add("Notice", f"{subject} ({message['Date']})", id=message["Message-ID"])
            return "250 2.0.0 Queued"
        if self.outage:
            return "421 4.3.2 Service not available, try again later"
        mishap = self._next("mail", number and int(number[1]))
        if mishap not in (None, LOST):
            return mishap.format(to=to)
        self.ledger.add("Mail", f"to {to}: {subject}", id=message["Message-ID"], note=mishap or "")
        if mishap and server.transport:
            server.transport.close()
        return f"250 2.0.0 Queued as {random.getrandbits(40):X}"

    def answer(self, path: str, key: str, body: Any) -> Answer:
        if path.startswith("/accounts?key="):
            found = self.ledger.under(unquote(path.partition("=")[2]))
            return (200, {"id": found["id"]}) if found else (404, {})
        if path == "/ledger":
            return 200, self.ledger.report(body["q"]) | {"outage": self.outage}
        if path in ("/outage_on", "/outage_off", "/trouble"):
            self.wants_trouble |= path == "/trouble"
            self.outage = {"/outage_on": True, "/outage_off": False}.get(path, self.outage)
            return 200, {}
        return self._effect(path, key, body) if path in EFFECTS else self._model(body)

    def _effect(self, path: str, key: str, body: Any) -> Answer:
        kind, summarise = EFFECTS[path]
        mishap = self._next(path, body.get("number") or body.get("invoice"))
        if isinstance(mishap, tuple):
            return refusal(*mishap)
        if path == "/charges" and not mishap and random.random() < BUSY:
            return refusal(429, "rate_limit", "Too many requests.")
        with self.ledger.lock:
            entry = self.ledger.under(key) if path in ("/charges", "/refunds") else None
            entry = entry or self.ledger.add(kind, summarise(body), key=key, note=mishap or "")
        if mishap == FAILED_LATE:
            return refusal(500, "api_error", "Something went wrong on our side.")
        return None if mishap else (200, {"id": entry["id"]})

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
        said = mishap(said) if mishap else said
        content = said if isinstance(said, str) else json.dumps(said)
        usage = {"prompt_tokens": len(str(request)) // 4, "completion_tokens": len(content) // 4}
        return 200, {"choices": [{"message": {"content": content}}], "usage": usage}


def refusal(status: int, code: str, message: str) -> Answer:
    return status, {"error": {"code": code, "message": message}}


class _Handler(BaseHTTPRequestHandler):
    stand_ins: StandIns

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        answer = refusal(401, "invalid_key", "Wrong token.")
        if self.headers["Authorization"] == f"Bearer {self.stand_ins.token}":
            try:
                key = self.headers["Idempotency-Key"] or ""
                answer = self.stand_ins.answer(self.path, key, json.loads(body or "{}"))
            except (LookupError, TypeError, ValueError) as error:
                answer = refusal(400, "invalid_request", f"The stand-in cannot use this: {error!r}")
        if answer:
            self.send_response(answer[0])
            self.send_header("Content-Type", "application/json")
            if answer[0] == 500:
                self.send_header("Stripe-Should-Retry", "false")
            self.end_headers()
            self.wfile.write(json.dumps(answer[1]).encode())

    do_GET = do_POST

    def log_message(self, *_: Any) -> None:
        pass
