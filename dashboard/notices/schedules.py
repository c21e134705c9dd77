"""When reports are made. A report and the end of its period are stored in one transaction, so
each period is reported once, whatever happens to schedulers and clocks."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice, takewhile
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


@transaction.atomic
def save(schedule: Schedule, *, actor: Actor) -> None:
    actor.require("settle letters")
    if schedule.zone not in available_timezones():
        raise Invalid("zone", "not a time zone; write it like Europe/Madrid")
    try:
        if len(schedule.cron.split()) != 5 or not next_ends(schedule):
            raise CronSimError("it needs five fields that name a real time")
    except CronSimError as error:
        raise Invalid("cron", f"not a cron schedule such as 0 8 * * *: {error}") from None
    schedule.recipients = ", ".join(recipients(schedule))
    action = "schedule.change" if schedule.pk else "schedule.add"
    schedule.save(update_fields=SETTINGS if schedule.pk else None)
    audit.record(actor, action, target=schedule, **{n: vars(schedule)[n] for n in SETTINGS})


@transaction.atomic
def remove(schedule: Schedule, *, actor: Actor) -> None:
    actor.require("settle letters")
    Schedule.objects.filter(pk=schedule.pk).delete()
    audit.record(actor, "schedule.remove", target=schedule, name=schedule.name)


def recipients(schedule: Schedule) -> list[str]:
    given = schedule.recipients.replace(",", " ").replace(";", " ").split()
    if len(given) > MAX_RECIPIENTS:
        raise Invalid("recipients", f"give at most {MAX_RECIPIENTS}")
    try:
        return TypeAdapter(list[Mailbox]).validate_python(given)
    except ValidationError as error:
        wrong = given[int(error.errors()[0]["loc"][0])][:100]
        raise Invalid("recipients", f"{wrong}: {problems(error).partition(': ')[2]}") from None


def next_ends(schedule: Schedule) -> list[datetime]:
    return list(islice(_ends(schedule), 3))


def preview(schedule: Schedule) -> Report:
    """A period's length, up to now."""
    now, ends = timezone.now(), _ends(schedule)
    first, second = next(ends, now), next(ends, now)
    return reports.make(schedule, now - (second - first), now)


@transaction.atomic
def send_now(schedule: Schedule, *, actor: Actor) -> Report:
    """An extra report. The schedule's own periods stay as they are."""
    actor.require("settle letters")
    if not (schedule.recipients and config().mail):
        raise Conflict("Sending needs recipients, and a [mail] table in nixie.toml.")
    report = _issue(preview(schedule), schedule)
    audit.record(actor, "report.send", target=report, name=schedule.name)
    return report


def report_due() -> None:
    """A period is due once the measures have reached its end."""
    measured = rolled_up_until()
    for pk in Schedule.objects.values_list("pk", flat=True):
        with transaction.atomic():
            schedule = Schedule.objects.select_for_update(skip_locked=True).filter(pk=pk).first()
            if schedule is None or measured is None:
                continue
            for end in deque(takewhile(measured.__ge__, _ends(schedule)), MOST_MISSED):
                _issue(reports.make(schedule, schedule.reported_until, end), schedule)
                schedule.reported_until = end
                schedule.save(update_fields=["reported_until"])


def _ends(schedule: Schedule) -> Iterator[datetime]:
    """In UTC: two times of one zone compare by the wall clock, which repeats an hour."""
    local = schedule.reported_until.astimezone(ZoneInfo(schedule.zone))
    ends = (end.astimezone(UTC) for end in CronSim(schedule.cron, local))
    return (end for end in ends if end > schedule.reported_until)


def _issue(report: Report, schedule: Schedule) -> Report:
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
