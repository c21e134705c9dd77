"""Rules: their list, and the page on which one is edited and switched."""

from copy import copy
from datetime import timedelta
from typing import Any

from django import forms as fields
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from dashboard.views import forms
from dashboard.views.acting import operator
from dashboard.views.forms import read
from dashboard.views.model_forms import saved, unheard_of
from dashboard.views.paging import history_of
from deadletters.models import Batch, LetterStatus, Rule
from deadletters.rules import editing, running
from evidence.models import StopReason


class Minutes(fields.FloatField):
    """A duration, which a person types in minutes."""

    def __init__(self, label: str) -> None:
        super().__init__(label=label, required=False, min_value=0.01, max_value=10**6)

    def prepare_value(self, value: Any) -> Any:
        """As the form shows it."""
        if isinstance(value, timedelta):
            return f"{value.total_seconds() / 60:.10g}"
        return value

    def clean(self, value: Any) -> Any:
        """As the rule stores it."""
        minutes = super().clean(value)
        return minutes and timedelta(minutes=minutes)


class RuleForm(fields.ModelForm):
    """A rule's settings."""

    max_age = Minutes("No older than, in minutes")
    reason = fields.ChoiceField(
        label="Failure", choices=[("", "Any"), *StopReason.choices], required=False
    )
    delay = Minutes("Delay, in minutes")

    class Meta:
        model = Rule
        fields = editing.SETTINGS
        labels = {
            "condition": "Wait until",
            "cap": "Replays of a run, at most",
        }


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """All rules."""
    return render(request, "rules/index.html", {"rules": Rule.objects.all()})


@require_http_methods(["GET", "HEAD", "POST"])
def edit(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    """A new rule, or an existing one with what it would do."""
    rule = None
    edited = None  # a second copy, which a form that is refused may change
    if pk is not None:
        rule = get_object_or_404(Rule, pk=pk)
        edited = copy(rule)
    form = RuleForm(request.POST or None, instance=edited)
    if saved(request, form, editing.save):
        messages.success(request, "The rule is saved, and off. Check what it would do.")
        return redirect(form.instance)
    context = {"form": form, "rule": rule, "unheard_of": unheard_of(rule)}
    if rule:
        context |= _what_it_does(rule)
    if form.errors:
        return render(request, "rules/rule.html", context, status=422)
    return render(request, "rules/rule.html", context)


@require_POST
def control(request: HttpRequest, pk: int) -> HttpResponse:
    """Switch a rule on or off, or remove it."""
    actor = operator(request)
    asked = read(forms.Switch, request.POST)
    if asked["do"] == "remove":
        editing.remove(pk, actor=actor, reason=asked["reason"])
        messages.success(request, "The rule is removed.")
        return redirect("rules")
    if asked["do"] == "on":
        editing.switch_on(pk, version=asked["version"], actor=actor, reason=asked["reason"])
    else:
        editing.switch_off(pk, actor=actor, reason=asked["reason"])
    messages.success(request, f"The rule is {asked['do']}.")
    return redirect(Rule(pk=pk))


def _what_it_does(rule: Rule) -> dict[str, Any]:
    forecast = running.forecast(rule)
    last_week = {LetterStatus(status).label: count for status, count in forecast.last_week.items()}
    return {
        "forecast": forecast,
        "totals": forecast.totals,
        "last_week": last_week,
        "batches": Batch.objects.filter(rule_id=rule.pk).defer("options").order_by("-pk")[:10],
        "history": history_of(rule.audit_target),
    }
