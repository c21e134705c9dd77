"""Takes the deliveries that mail providers report. Anymail authenticates and reads them."""

import hashlib
from importlib import import_module
from typing import Any

from anymail.exceptions import (
    AnymailConfigurationError,
    AnymailError,
    AnymailWebhookValidationFailure,
)
from django.http import HttpRequest, HttpResponse, JsonResponse

from evidence.catalog import catalog
from evidence.models import EventKind
from evidence.receipts import Outcome
from evidence.reconciliation import deliveries
from evidence.tools.email_api import TAG, EmailApiTool
from evidence.tools.paths import value_at
from evidence.tools.remote import secret
from evidence.values import digest

# By Anymail's name for an event, or by Resend's where Anymail has none.
KINDS = {
    **dict.fromkeys(["queued", "sent"], EventKind.SENT),
    "delivered": EventKind.DELIVERED,
    "deferred": EventKind.DEFERRED,
    "bounced": EventKind.BOUNCED,
    "complained": EventKind.COMPLAINED,
    **dict.fromkeys(["rejected", "failed", "email.failed", "email.suppressed"], EventKind.FAILED),
}
# The option of Anymail's that checks a provider's signature. The others have only a password.
SIGNING_OPTIONS = {
    "mailersend": "signing_secret",
    "mailgun": "webhook_signing_key",
    "mailtrap": "tracking_secret",
    "mandrill": "webhook_key",
    "postal": "webhook_key",
    "resend": "signing_secret",
    "sendgrid": "tracking_webhook_verification_key",
    "unisender_go": "api_key",
}
_VIEW_NAMES = ("TrackingWebhookView", "CombinedWebhookView")
_MALFORMED = (AnymailError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def receive(request: HttpRequest, name: str) -> HttpResponse:
    """Record the events in one request of a tool's provider."""
    tool = catalog().tools.get(name)
    if isinstance(tool, EmailApiTool) and request.method != "POST":
        return JsonResponse({})  # some check the address before they hand out its secret
    if not isinstance(tool, EmailApiTool) or not _secrets(tool):
        return JsonResponse({"detail": "No tool of this name has a webhook secret."}, status=404)
    try:
        reader = _reader(tool)
    except ImportError:
        return JsonResponse({"detail": f"Anymail reads no webhooks of {tool.backend}."}, status=404)
    except (AnymailConfigurationError, ValueError):
        problem = f"webhook_secret_env must hold the signing secret that {tool.backend} gives."
        return JsonResponse({"detail": problem}, status=503)
    try:
        reader.run_validators(request)
        events = [_delivery(event, request.body) for event in reader.parse_events(request)]
    except AnymailWebhookValidationFailure:
        # Amazon SNS sends its password only once it has been asked for it.
        challenge = {"WWW-Authenticate": 'Basic realm="Nixie"'}
        return JsonResponse({"detail": "Wrong secret or signature."}, status=401, headers=challenge)
    except (*_MALFORMED, AnymailConfigurationError):
        return JsonResponse({"detail": f"This is not an event of {tool.backend}."}, status=400)
    for delivery in filter(None, events):
        deliveries.record(provider=tool.provider, **delivery)
    return JsonResponse({})


def _secrets(tool: EmailApiTool) -> dict[str, str]:
    """What a request is checked with, as Anymail's options. No signing secret has a colon."""
    secrets = {}
    signing = SIGNING_OPTIONS.get(tool.backend)
    if signing and (key := secret(tool.options_env.get(signing))):
        secrets[signing] = key
    given = secret(tool.webhook_secret_env)
    if given and signing and ":" not in given:
        secrets[signing] = given
    elif given:
        secrets["webhook_secret"] = given
    return secrets


def _reader(tool: EmailApiTool) -> Any:
    module = vars(import_module(f"anymail.webhooks.{tool.backend}"))
    view = next(view for name, view in module.items() if name.endswith(_VIEW_NAMES))
    return view(**tool.settings() | _secrets(tool))


def _delivery(event: Any, body: bytes) -> dict[str, Any] | None:
    raw = event.esp_event if isinstance(event.esp_event, dict) else {}
    kind = KINDS.get(event.event_type) or KINDS.get(raw.get("type", ""))
    if kind is None:  # an opening, a click
        return None
    message_id = str(event.message_id or "")
    why = event.description or value_at(raw, "data.failed.reason")
    words = [event.recipient, why, event.mta_response]
    name = event.event_id or hashlib.sha256(body).hexdigest()  # Postmark numbers only its bounces
    return {
        "kind": kind,
        "outcome": _outcome(kind, raw),
        "external_id": digest([name, kind, event.recipient]),
        "reference": _reference(event, raw),
        "provider_message_id": message_id,
        "message": ": ".join(str(part) for part in words if part),
        "at": event.timestamp,
        "result": {"message_id": message_id},
    }


def _outcome(kind: EventKind, raw: dict[str, Any]) -> Outcome:
    """What the event shows of the whole mail. Even one that bounced was sent."""
    if kind != EventKind.FAILED:
        return Outcome.ACCEPTED
    if raw.get("type") == "email.failed":
        return Outcome.REJECTED
    return Outcome.UNKNOWN  # it may be about one recipient of several


def _reference(event: Any, raw: dict[str, Any]) -> str:
    in_resend_tags = value_at(raw, f"data.tags.{TAG}")
    in_ses_tags = value_at(raw, f"mail.tags.{TAG}.0")
    return str(value_at(event.metadata, TAG) or in_resend_tags or in_ses_tags or "")
