"""The alerts page."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.models import Alert
from dashboard.notices import alerts, channels
from dashboard.views.acting import operator
from dashboard.views.paging import page_of
from evidence import teams
from evidence.heartbeats import presence


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """Open and earlier alerts, and how each channel is doing."""
    told = Alert.objects.filter(told__gt=0)
    if teams.current() is None:  # the teams' own alerts would say the same again
        told = told.filter(team="")
    context = {
        "open": told.filter(closed_at=None).order_by("-pk"),
        "page": page_of(request, told.exclude(closed_at=None)),
        "channels": channels.latest(),
        "alerts_go_out": bool(channels.within_reach()),
        "schedulers": presence("scheduler"),
    }
    return render(request, "alerts/index.html", context)


@require_POST
def test(request: HttpRequest) -> HttpResponse:
    """Sends a test alert to every channel."""
    alerts.send_test(actor=operator(request))
    messages.success(request, "A test is on its way to each channel.")
    return redirect("alerts")


@require_POST
def dismiss(request: HttpRequest, pk: int) -> HttpResponse:
    """Takes a channel's failure off the overview."""
    channels.dismiss(pk, actor=operator(request))
    messages.success(request, "The failure is dismissed. It shows again if another try fails.")
    return redirect("alerts")
