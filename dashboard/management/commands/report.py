"""`nixie report`: prints or mails a report."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from dashboard.models import Delivery, Schedule
from dashboard.notices import outbox, reports, schedules
from evidence.errors import Conflict, Invalid, NotFound
from evidence.tools.addresses import on_the_wire


class Command(BaseCommand):
    """A report is stored only when it is sent."""

    help = "Print the last day's report, or preview or send a schedule's."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The schedule, and --send."""
        parser.add_argument("name", nargs="?", metavar="SCHEDULE", help="a schedule's name")
        parser.add_argument("--send", action="store_true", help="mail it now, and keep it")

    def handle(self, *, name: str | None, send: bool, **_: Any) -> None:
        """Print or send the report."""
        if name is None and send:
            raise Invalid("--send", "name the schedule whose recipients should get it")
        if name is None:
            self.stdout.write(reports.as_text(reports.last_day()))
            return
        schedule = _find_schedule(name)
        if send:
            self._tell(_send(schedule))
        else:
            self.stdout.write(reports.as_text(schedules.preview(schedule)))

    def _tell(self, delivery: Delivery) -> None:
        refused = delivery.refused or {}
        reached = [to for to in delivery.recipients if on_the_wire(to).addr_spec not in refused]
        self.stdout.write(f"Sent to {', '.join(reached)}.")
        for address, reply in refused.items():
            self.stderr.write(f"The mail server refused {address}: {reply}")


def _find_schedule(name: str) -> Schedule:
    if schedule := Schedule.objects.filter(name=name).first():
        return schedule
    names = ", ".join(Schedule.objects.values_list("name", flat=True)) or "none"
    raise NotFound(f"No schedule is named {name!r}. There are: {names}.")


def _send(schedule: Schedule) -> Delivery:
    delivery = schedules.send_now(schedule, actor=COMMAND_LINE).deliveries.get()
    outbox.send(delivery)
    if delivery.due_at:
        raise Conflict(f"{delivery.error} The scheduler tries again.")
    if not delivery.sent_at:
        raise Conflict(delivery.error)
    return delivery
