"""The pages for reports and their schedules."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from dashboard.costs.charts import COST_MEASURES, chart
from dashboard.measures.charts import charts
from dashboard.models import Report, Schedule
from dashboard.notices import reports, schedules
from dashboard.views.acting import operator
from dashboard.views.model_forms import saved, unheard_of
from dashboard.views.paging import page_of
from evidence import teams
from evidence.config import config

CHARTS = ["letters_in", "backlog", "retry_rate", "queue_age"]
COST_CHARTS = ["spend", "failures"]


class ScheduleForm(forms.ModelForm):
    """The settings of a report schedule."""

    class Meta:
        model = Schedule
        fields = schedules.SETTINGS
        labels = {"cron": "Cron schedule", "zone": "Time zone"}
        widgets = {"recipients": forms.Textarea(attrs={"rows": 2})}
        help_texts = {
            "cron": "Minute, hour, day, month, weekday: 0 8 * * 1-5 is 08:00 on weekdays.",
            "recipients": "Addresses, with or without names, between commas. With none, reports "
            "are only kept here.",
        }


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """The schedules, and the reports that were kept."""
    with_next_end = [
        (schedule, schedules.next_ends(schedule)[0]) for schedule in Schedule.objects.all()
    ]
    context = {
        "schedules": with_next_end,
        "page": page_of(request, Report.objects.prefetch_related("deliveries")),
    }
    return render(request, "reports/index.html", context)


@require_safe
def show(request: HttpRequest, pk: int) -> HttpResponse:
    """A kept report."""
    return _page(request, get_object_or_404(Report, pk=pk))


@require_safe
def preview(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    """A schedule's next report so far, or without `pk` the last day's. Nothing is kept."""
    if pk is None:
        return _page(request, reports.last_day(timezone.get_current_timezone_name()))
    return _page(request, schedules.preview(get_object_or_404(Schedule, pk=pk)))


@require_http_methods(["GET", "HEAD", "POST"])
def edit(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    """Shows and saves a schedule, or without `pk` a new one."""
    if pk is not None:
        schedule = get_object_or_404(Schedule, pk=pk)
        # The form changes its instance even if it is refused, and the page shows what is stored.
        draft = Schedule.objects.get(pk=pk)
    else:
        schedule = None
        draft = Schedule(zone=timezone.get_current_timezone_name())
    form = ScheduleForm(request.POST or None, instance=draft)
    if saved(request, form, schedules.save):
        messages.success(request, "The schedule is saved.")
        return redirect(form.instance)
    context = {
        "form": form,
        "schedule": schedule,
        "can_mail": bool(config().mail),
        "next": schedules.next_ends(schedule) if schedule else None,
        "unheard_of": unheard_of(schedule),
    }
    status = 422 if form.errors else 200
    return render(request, "reports/schedule.html", context, status=status)


@require_POST
def send(request: HttpRequest, pk: int) -> HttpResponse:
    """Mails a schedule's report now."""
    actor = operator(request)
    report = schedules.send_now(get_object_or_404(Schedule, pk=pk), actor=actor)
    messages.success(request, "This report is on its way.")
    return redirect(report)


@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    """Removes a schedule and keeps its reports."""
    actor = operator(request)
    schedules.remove(get_object_or_404(Schedule, pk=pk), actor=actor)
    messages.success(request, "The schedule is removed. Its reports are kept.")
    return redirect("reports")


def _page(request: HttpRequest, report: Report) -> HttpResponse:
    with teams.on_behalf_of(report.teams):
        span = reports.span_of(report)
        shown = charts(span, *CHARTS)
        if report.facts.get("costs"):
            shown += [chart(COST_MEASURES[name], span) for name in COST_CHARTS]
    return render(request, "reports/report.html", {"report": report, "charts": shown})
