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
from deadletters import rules
from deadletters.models import AuditEntry, Batch, LetterStatus, Rule
from evidence.models import StopReason


class Minutes(fields.FloatField):
    def __init__(self, label: str) -> None:
        super().__init__(label=label, required=False, min_value=0.01, max_value=10**6)

    def prepare_value(self, value: Any) -> Any:
        return f"{value.total_seconds() / 60:g}" if isinstance(value, timedelta) else value

    def clean(self, value: Any) -> Any:
        minutes = super().clean(value)
        return minutes and timedelta(minutes=minutes)


class RuleForm(fields.ModelForm):
    max_age = Minutes("No older than, in minutes")
    reason = fields.ChoiceField(
        label="Failure", choices=[("", "Any"), *StopReason.choices], required=False
    )
    delay = Minutes("Delay, in minutes")

    class Meta:
        model = Rule
        fields = rules.SETTINGS
        labels = {
            "condition": "Wait until",
            "cap": "Replays of a run, at most",
        }


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    return render(request, "rules/index.html", {"rules": Rule.objects.all()})


@require_http_methods(["GET", "HEAD", "POST"])
def edit(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    rule = get_object_or_404(Rule, pk=pk) if pk else None
    form = RuleForm(request.POST or None, instance=pk and Rule.objects.get(pk=pk))
    if saved(request, form, rules.save):
        messages.success(request, "The rule is saved, and off. Check what it would do.")
        return redirect(form.instance)
    context: dict[str, Any] = {"form": form, "rule": rule, "unheard_of": unheard_of(rule)}
    if rule:
        forecast = rules.forecast(rule)
        context |= {
            "forecast": forecast,
            "totals": forecast.totals.as_json(),
            "last_week": {LetterStatus(s).label: n for s, n in forecast.last_week.items()},
            "batches": Batch.objects.filter(rule_id=pk).defer("options").order_by("-pk")[:10],
            "history": AuditEntry.objects.filter(target=str(rule)).order_by("-pk")[:30],
        }
    return render(request, "rules/rule.html", context, status=422 if form.errors else 200)


@require_POST
def control(request: HttpRequest, pk: int) -> HttpResponse:
    actor, data = operator(request), read(forms.Switch, request.POST)
    if (do := data.pop("do")) == "remove":
        rules.remove(pk, actor=actor, reason=data["reason"])
        messages.success(request, "The rule is removed.")
        return redirect("rules")
    rules.switch(pk, on=do == "on", actor=actor, **data)
    messages.success(request, f"The rule is {do}.")
    return redirect(Rule(pk=pk))
