"""The incident of calls that nobody answers."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.utils import timezone

from dashboard.counts import Count
from dashboard.durations import age
from dashboard.measures import unanswered
from dashboard.notices.incidents.base import Incident, Kind
from deadletters.context import runbooks
from evidence.config import config
from evidence.models import Approval

COUNT_UP_TO = 999


def late_approvals() -> Iterator[Incident]:
    """It lasts while any call has waited too long. Only the oldest are looked at."""
    real = unanswered.oldest_first().filter(step__run__test=False)
    oldest = real.values_list("pk", "asked_at", "deadline")[: COUNT_UP_TO + 1]
    now = timezone.now()
    late = [pk for pk, asked_at, deadline in oldest if _late_at(asked_at, deadline) <= now]
    if not late:
        return
    facts = Approval.objects.filter(pk=late[0])
    first = facts.values("asked_at", "deadline", "step__tool", "step__run__run_id").get()
    text = (
        f"Waiting too long: {Count.of(len(late), COUNT_UP_TO)}. The oldest: {first['step__tool']} "
        f"in run {first['step__run__run_id']}, for {age(first['asked_at'])}."
    )
    if first["deadline"]:
        text += f" In {age(first['deadline'])}, its answer is no."
    path = "/approvals/"
    if len(late) == 1:
        path = Approval(pk=late[0]).get_absolute_url()
    yield Incident(
        key=Kind.APPROVALS.key(),
        title="Calls wait for approval",
        text=text,
        path=path,
        runbooks=runbooks.of_step(facts.select_related("step__run").get().step),
        newest=late[-1],
    )


def _late_at(asked_at: datetime, deadline: datetime | None) -> datetime:
    """Halfway to its deadline at the latest, so that there is still time to answer."""
    patience = timedelta(seconds=config().alerts.approval_wait)
    if deadline:
        patience = min(patience, (deadline - asked_at) / 2)
    return asked_at + patience
