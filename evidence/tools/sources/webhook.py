"""A source that is called over HTTP."""

from typing import Any, Literal

from django.utils import timezone
from pydantic import Field
from standardwebhooks import Webhook

from evidence.receipts import Receipt
from evidence.tools.base import Call
from evidence.tools.http import HttpTool
from evidence.tools.http_request import Request
from evidence.tools.remote import Variable, secret
from evidence.tools.sources.base import Source
from evidence.values import dumps


class WebhookSource(Source, HttpTool):
    """A system that takes its work back by a signed POST."""

    secret_env: Variable = Field(
        description="The variable with the secret that signs each request."
    )
    # The request is laid down, so these settings of an `http` tool do not apply.
    method: Literal["POST"] = "POST"
    encoding: Literal["json"] = "json"
    body: None = None
    key_header: Literal["Idempotency-Key"] = "Idempotency-Key"
    key_field: None = None
    lookup_url: None = None

    @property
    def can_compensate(self) -> bool:
        """A compensation is a POST like a replay."""
        return True

    def call(self, payload: Any, call: Call) -> Receipt:
        """POST the envelope with its replay key, signed as Standard Webhooks lays down."""
        key = call.reference
        now = timezone.now()
        body = dumps(payload | {"key": key})
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": key,
            "webhook-id": key,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret(self.secret_env)).sign(key, now, body),
        }
        return self._send(Request("POST", self.url, headers, body), call)

    def wake(self, workflow: str, call: Call) -> Receipt:
        """POST a message of the type `wake`, signed like any other."""
        return self.call({"type": "wake", "run_id": call.run_id, "workflow": workflow}, call)

    def secret_problem(self) -> str:
        """Why the secret cannot sign, if it cannot."""
        try:
            Webhook(secret(self.secret_env))
        except Exception:
            return f"secret_env: {self.secret_env} must hold whsec_ and then Base64"
        return ""
