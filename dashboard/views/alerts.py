"""The alerts page."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.models import Alert
from dashboard.notices import alerts, outbox
from dashboard.views.acting import operator
from dashboard.views.paging import page_of


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """Open and earlier alerts, and how each channel is doing."""
    told = Alert.objects.filter(told__gt=0)
    context = {
        "open": told.filter(closed_at=None).order_by("-pk"),
        "page": page_of(request, told.exclude(closed_at=None)),
        "channels": {name: outbox.latest(name) for name in outbox.channels()},
    }
    return render(request, "alerts/index.html", context)


@require_POST
def test(request: HttpRequest) -> HttpResponse:
    """Sends a test alert to every channel."""
    alerts.send_test(actor=operator(request))
    messages.success(request, "A test is on its way to each channel.")
    return redirect("alerts")
