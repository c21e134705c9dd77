from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.accounts import COMMAND_LINE
from dashboard.models import Schedule
from dashboard.notices import outbox, reports, schedules
from evidence.errors import Conflict, Invalid, NotFound


class Command(BaseCommand):
    help = "Print the last day's report, or preview or send a schedule's."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", nargs="?", metavar="SCHEDULE", help="a schedule's name")
        parser.add_argument("--send", action="store_true", help="mail it now, and keep it")

    def handle(self, *, name: str | None, send: bool, **_: Any) -> None:
        if name is None and send:
            raise Invalid("--send", "name the schedule whose recipients should get it")
        if name is None:
            self.stdout.write(reports.as_text(reports.last_day()))
        elif not (schedule := Schedule.objects.filter(name=name).first()):
            names = ", ".join(Schedule.objects.values_list("name", flat=True)) or "none"
            raise NotFound(f"No schedule is named {name!r}. There are: {names}.")
        elif send:
            delivery = schedules.send_now(schedule, actor=COMMAND_LINE).deliveries.get()
            outbox.send(delivery)
            if delivery.error:
                raise Conflict(
                    delivery.error + " The scheduler tries again." * bool(delivery.due_at)
                )
            self.stdout.write(f"Sent to {schedule.recipients}.")
        else:
            self.stdout.write(reports.as_text(schedules.preview(schedule)))
