"""The runs that wait for a worker, a retry or a provider: one definition for the overview, the
alerts and the measures. Test runs are left out."""

from typing import Any

from django.db.models import Case, Exists, F, OuterRef, Q, Subquery, Value, When
from django.db.models.functions import Coalesce, Now

from evidence.models import Run, Step
from evidence.tools.waits import WAITS


def waiting() -> Any:
    """Runs that have something to do, and that no live worker holds."""
    lease_lapsed = Q(due_at__lt=Now())
    return waiting_or_being_tried().filter(Q(lease=None) | lease_lapsed)


def waiting_or_being_tried() -> Any:
    """Runs with work for a worker. `its_provider` is that of the next step, if it is known."""
    runs = Run.objects.filter(due_at__isnull=False, waiting_since__isnull=False, test=False)
    without_an_agent = Q(wanted_since=None, held_until=None)
    steps_for_a_worker = Step.objects.filter(run=OuterRef("pk"), declared=None).unfinished()
    runs = runs.filter(without_an_agent | Exists(steps_for_a_worker))
    return runs.annotate(its_provider=_provider())


def _provider() -> Any:
    undos_first = F("undoes").desc(nulls_last=True)
    to_do = Step.objects.filter(run=OuterRef("pk")).unfinished().filter(refusal=None)
    to_do = to_do.exclude(tool__in=WAITS).order_by(undos_first, "position")
    of_the_next_step = Coalesce(Subquery(to_do.values("provider")[:1]), Value(""))
    in_a_providers_lane = Q(lane__gt="") & ~Q(lane__contains=" ")  # other lanes have a space
    return Case(When(in_a_providers_lane, then="lane"), default=of_the_next_step)
