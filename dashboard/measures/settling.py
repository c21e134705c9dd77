"""When a letter counts as settled, for alerts and reports alike.

A replayed letter has left review, but it is settled only once its replay has worked."""

from django.db.models import Exists, OuterRef, Q

from deadletters.models import OPEN, Letter, LetterStatus
from evidence.models import RunStatus, Step, StepStatus
from evidence.tools.waits import WAITS

_REPLAYED = Q(status=LetterStatus.REPLAYED)
_HAS_A_NEXT_LETTER = Exists(Letter.objects.filter(previous=OuterRef("pk")))
_PAST_THE_FAILED_STEP = Exists(
    Step.objects.filter(
        run=OuterRef("run"),
        step_id=OuterRef("step__step_id"),
        status=StepStatus.ACCEPTED,
        closed_at__gte=OuterRef("created_at"),
    )
)
# An open run has done its part when it waits for no worker, and neither wants nor has an agent.
_IDLE = Q(run__waiting_since=None, run__wanted_since=None, run__held_until=None)
_RUNNING = Q(run__status=RunStatus.RUNNING)
_AT_WORK = _RUNNING & ~_IDLE
_AWAITS_APPROVAL = Exists(
    Step.objects.filter(
        run=OuterRef("run"), step_id=OuterRef("step__step_id"), waiting=True
    ).exclude(tool__in=WAITS)
)
_NO_OUTCOME_YET = _AT_WORK & ~_PAST_THE_FAILED_STEP | _RUNNING & _AWAITS_APPROVAL
_OWES_A_REPORT = Q(run__report_due_at__isnull=False)

FAILED_AGAIN = _REPLAYED & _HAS_A_NEXT_LETTER
UNDER_WAY = _REPLAYED & ~_HAS_A_NEXT_LETTER & (_NO_OUTCOME_YET | _OWES_A_REPORT)
SETTLED = ~Q(status__in=OPEN) & ~FAILED_AGAIN & ~UNDER_WAY
