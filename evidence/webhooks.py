"""The route by which mail providers report deliveries. Anymail authenticates and reads them."""

import hashlib
from importlib import import_module
from typing import Any

from anymail.exceptions import (
    AnymailConfigurationError,
    AnymailError,
    AnymailWebhookValidationFailure,
)
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from evidence.catalog import catalog
from evidence.models import EventKind
from evidence.reconciliation import deliveries
from evidence.tools.email_api import TAG, EmailApiTool
from evidence.tools.remote import secret
from evidence.values import digest

KINDS = {
    **dict.fromkeys(["queued", "sent"], EventKind.SENT),
    "delivered": EventKind.DELIVERED,
    "deferred": EventKind.DEFERRED,
    # Taken, and then not delivered. Anymail does not know Resend's names for that.
    **dict.fromkeys(
        ["bounced", "rejected", "failed", "email.failed", "email.suppressed"], EventKind.BOUNCED
    ),
    "complained": EventKind.COMPLAINED,
}
_MALFORMED = (AnymailError, AnymailConfigurationError, ValueError, LookupError, TypeError)


@login_not_required
@csrf_exempt
@require_POST
def receive(request: HttpRequest, name: str) -> HttpResponse:
    tool = catalog().tools.get(name)
    if not isinstance(tool, EmailApiTool) or not secret(tool.webhook_secret_env):
        return JsonResponse({"detail": "No tool of this name has a webhook secret."}, status=404)
    reader = _reader(tool)
    try:
        reader.run_validators(request)
        events = [_delivery(event, request.body) for event in reader.parse_events(request)]
    except AnymailWebhookValidationFailure:
        # Amazon SNS sends its password only once it has been asked for it.
        challenge = {"WWW-Authenticate": 'Basic realm="Nixie"'}
        return JsonResponse({"detail": "Wrong secret or signature."}, status=401, headers=challenge)
    except (*_MALFORMED, AttributeError, RecursionError):
        return JsonResponse({"detail": f"This is not an event of {tool.backend}."}, status=400)
    for delivery in filter(None, events):
        deliveries.record(provider=tool.provider, **delivery)
    return JsonResponse({})


def _reader(tool: EmailApiTool) -> Any:
    module = vars(import_module(f"anymail.webhooks.{tool.backend}"))
    view = next(view for name, view in module.items() if name.endswith("TrackingWebhookView"))
    ours = "signing_secret" if tool.backend == "resend" else "webhook_secret"
    return view(**tool.settings() | {ours: secret(tool.webhook_secret_env)})


def _delivery(event: Any, body: bytes) -> dict[str, Any] | None:
    raw = event.esp_event if isinstance(event.esp_event, dict) else {}
    kind = KINDS.get(event.event_type) or KINDS.get(raw.get("type", ""))
    if kind is None:  # an opening, a click
        return None
    tags = (raw.get("data") or raw.get("mail") or {}).get("tags")
    tagged = tags.get(TAG) if isinstance(tags, dict) else None
    reference = (event.metadata or {}).get(TAG) or tagged
    message_id = str(event.message_id or "")
    words = [event.recipient, event.description, event.mta_response]
    name = event.event_id or hashlib.sha256(body).hexdigest()  # Postmark numbers only its bounces
    return {
        "kind": kind,
        "external_id": digest([name, kind, event.recipient]),
        "reference": str(reference[0] if isinstance(reference, list) else reference or ""),
        "provider_message_id": message_id,
        "message": ": ".join(str(part) for part in words if part),
        "at": event.timestamp,
        "result": {"message_id": message_id},
    }
