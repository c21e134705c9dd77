"""When reports are made.

A report and the end of its period are stored in one transaction, so each period is reported once,
whatever happens to schedulers and clocks."""

import re
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from django.db import transaction
from django.utils import timezone
from pydantic import TypeAdapter, ValidationError

from dashboard.measures.rollups import rolled_up_until
from dashboard.models import Delivery, Report, Schedule
from dashboard.notices import outbox, reports
from deadletters import audit
from evidence.access import Actor
from evidence.config import config
from evidence.errors import Conflict, Invalid, problems
from evidence.tools.mail import MAX_RECIPIENTS, Mailbox

SETTINGS = ["name", "cron", "zone", "workflow", "provider", "recipients"]
MOST_MISSED = 7  # periods caught up one by one; earlier ones join the first of them
# Up to the next comma, semicolon or line break that is not inside a quoted name.
_ENTRY = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|[^,;\r\n])+""")


@transaction.atomic
def save(schedule: Schedule, *, actor: Actor) -> None:
    """Check and store a new or changed schedule, on record."""
    actor.require("settle letters")
    if schedule.zone not in available_timezones():
        raise Invalid("zone", "not a time zone; write it like Europe/Madrid")
    try:
        if len(schedule.cron.split()) != 5 or not next_ends(schedule):
            raise CronSimError("it needs five fields that name a real time")
    except CronSimError as error:
        raise Invalid("cron", f"not a cron schedule such as 0 8 * * *: {error}") from None
    schedule.recipients = ", ".join(recipients(schedule))
    if schedule.pk:
        action = "schedule.change"
        _note_new_times(schedule)
        schedule.save(update_fields=SETTINGS)  # `reported_until` is the scheduler's to move
    else:
        action = "schedule.add"
        schedule.give_to_present_teams()
        schedule.save()
    settings = {name: getattr(schedule, name) for name in SETTINGS}
    _record(schedule, actor, action, **settings)


def _note_new_times(schedule: Schedule) -> None:
    """A new cron line or zone holds from now on. Its first report begins where the last ended."""
    stored = Schedule.objects.filter(pk=schedule.pk)
    stored.exclude(cron=schedule.cron, zone=schedule.zone).update(retimed_at=timezone.now())


@transaction.atomic
def remove(schedule: Schedule, *, actor: Actor) -> None:
    """Delete a schedule, on record. Its reports stay."""
    actor.require("settle letters")
    Schedule.objects.filter(pk=schedule.pk).delete()
    _record(schedule, actor, "schedule.remove", name=schedule.name)


def _record(schedule: Schedule, actor: Actor, action: str, **facts: Any) -> None:
    audit.record(actor, action, target=schedule.audit_target, readers=schedule.teams, **facts)


def recipients(schedule: Schedule) -> list[str]:
    """The schedule's addresses. Raises Invalid, naming the first bad one."""
    given = []
    for entry in _ENTRY.findall(schedule.recipients):
        if "<" in entry:
            given.append(entry.strip())
        else:  # bare addresses may stand between spaces
            given += entry.split()
    if len(given) > MAX_RECIPIENTS:
        raise Invalid("recipients", f"give at most {MAX_RECIPIENTS}")
    try:
        return TypeAdapter(list[Mailbox]).validate_python(given)
    except ValidationError as error:
        position = int(error.errors()[0]["loc"][0])
        _, _, problem = problems(error).partition(": ")  # without the position
        raise Invalid("recipients", f"{given[position][:100]}: {problem}") from None


def next_ends(schedule: Schedule) -> list[datetime]:
    """When its next three periods end."""
    return list(islice(_ends(schedule), 3))


def preview(schedule: Schedule) -> Report:
    """An unsaved report on a period's length, up to now."""
    if schedule.covers_nothing:
        raise Conflict("None of this schedule's teams is in nixie.toml any more.")
    now = timezone.now()
    ends = _ends(schedule)
    first = next(ends, now)
    second = next(ends, now)
    return reports.make(schedule, since=now - (second - first), until=now)


@transaction.atomic
def send_now(schedule: Schedule, *, actor: Actor) -> Report:
    """An extra report. The schedule's own periods stay as they are."""
    actor.require("settle letters")
    if not (schedule.recipients and config().mail):
        raise Conflict("Sending needs recipients, and a [mail] table in nixie.toml.")
    report = _issue(preview(schedule), schedule)
    audit.record(actor, "report.send", target=report.audit_target, name=schedule.name)
    return report


def report_due() -> None:
    """Make the reports that are due. A period is due once the measures have reached its end."""
    measured_until = rolled_up_until()
    if measured_until is None:
        return
    for pk in Schedule.objects.values_list("pk", flat=True):
        _catch_up(pk, measured_until)


@transaction.atomic
def _catch_up(pk: int, measured_until: datetime) -> None:
    schedule = Schedule.objects.select_for_update(skip_locked=True).filter(pk=pk).first()
    if schedule is None:  # removed, or another scheduler is at it
        return
    if schedule.covers_nothing:  # its report would say that nothing is open
        return
    due_ends = takewhile(lambda end: end <= measured_until, _ends(schedule))
    for end in deque(due_ends, maxlen=MOST_MISSED):
        _issue(reports.make(schedule, since=schedule.reported_until, until=end), schedule)
        schedule.reported_until = end
        schedule.save(update_fields=["reported_until"])


def _ends(schedule: Schedule) -> Iterator[datetime]:
    """In UTC: two times of one zone compare by the wall clock, which repeats an hour."""
    after = schedule.reported_until
    if schedule.retimed_at:
        after = max(after, schedule.retimed_at)
    local = after.astimezone(ZoneInfo(schedule.zone))
    ends = (end.astimezone(UTC) for end in CronSim(schedule.cron, local))
    return (end for end in ends if end > after)


def _issue(report: Report, schedule: Schedule) -> Report:
    """Store a report, and queue it for the schedule's recipients."""
    report.save()
    if schedule.recipients:
        facts = report.facts
        Delivery.objects.create(
            kind=Delivery.Kind.REPORT,
            report=report,
            channel=outbox.MAIL,
            recipients=recipients(schedule),
            title=f"{report.name}: {facts['came_in']:,} in, {facts['settled']:,} settled, "
            f"{facts['open']:,} open",
        )
    return report
