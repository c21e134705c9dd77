"""Shows what the stand-ins received, and throws their switches."""

import os
from typing import Any

import httpx
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.dateparse import parse_datetime
from django.views.decorators.http import require_POST, require_safe

from dashboard.views.acting import operator
from evidence.errors import Conflict, Invalid
from evidence.values import storable_text

SWITCHES = {
    "outage_on": "The mail server is down. Watch the letters pile up.",
    "outage_off": "The mail server is back. Replay its cause under Letters.",
    "trouble": "More trouble is on its way to the inbox.",
}


@require_safe
def ledger(request: HttpRequest) -> HttpResponse:
    """The effects that really happened, to compare with what Nixie says."""
    query = storable_text(request.GET.get("q", "").strip(), 200)
    context = _ask("ledger", {"q": query})
    for entry in context["entries"]:
        entry["at"] = parse_datetime(entry["at"])
    return render(request, "demo/ledger.html", context | {"q": query})


@require_safe
def runbook(request: HttpRequest) -> HttpResponse:
    """The page that the demo's runbooks name."""
    return render(request, "demo/runbook.html")


@require_POST
def switch(request: HttpRequest) -> HttpResponse:
    """Begin or end an outage, or ask for another round of failures."""
    operator(request)
    if (name := request.POST.get("switch", "")) not in SWITCHES:
        raise Invalid("switch", f"must be one of {', '.join(SWITCHES)}")
    _ask(name, {})
    messages.success(request, SWITCHES[name])
    return redirect("ledger")


def _ask(what: str, body: dict[str, str]) -> Any:
    url = f"http://127.0.0.1:{os.environ['DEMO_HTTP_PORT']}/{what}"
    token = {"Authorization": f"Bearer {os.environ['DEMO_TOKEN']}"}
    try:
        return httpx.post(url, json=body, headers=token, trust_env=False).json()
    except httpx.TransportError:
        raise Conflict("The stand-ins are starting. Try again in a moment.") from None
