"""The calls that wait for approval, as pages and alerts read them: at the same cost however many
there are."""

from datetime import datetime

from django.db.models import QuerySet

from evidence.models import Approval


def oldest_first() -> QuerySet[Approval]:
    """In the order of their index."""
    return Approval.objects.answerable().order_by("pk")


def oldest_asked_at() -> datetime | None:
    """Since when the oldest has waited."""
    return oldest_first().values_list("asked_at", flat=True).first()
