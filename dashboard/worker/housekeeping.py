"""Removes Nixie's own leftovers. Runs and letters are the business of retention."""

from datetime import timedelta

from django.contrib.sessions.models import Session
from django.utils import timezone

from dashboard.costs import cells
from dashboard.measures import rollups
from dashboard.models import Alert, Delivery, SentForm
from dashboard.notices import forgetting
from evidence.guard import agents
from evidence.models import Event

KEPT = timedelta(days=90)


def tidy() -> None:
    """Remove fine-grained rollups, sessions, alerts and stray events that have had their time."""
    now = timezone.now()
    rollups.thin_out()
    cells.thin_out()
    agents.forget_the_long_gone()
    Session.objects.filter(expire_date__lt=now).delete()
    SentForm.objects.filter(at__lt=now - timedelta(hours=1)).delete()
    forgetting.follow_causes()
    Alert.objects.filter(closed_at__lt=now - KEPT).delete()
    Delivery.objects.filter(kind=Delivery.Kind.TEST, created_at__lt=now - KEPT).delete()
    Event.objects.filter(step=None, at__lt=now - KEPT).delete()  # webhooks about others' mail
