"""Reads what the pages' forms send. The rules themselves are in the services."""

from datetime import UTC, datetime
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.http import QueryDict
from pydantic import ValidationError

from dashboard.measures.series import RANGES
from dashboard.views.common import read
from deadletters.models import BatchAction
from deadletters.plans import Options
from evidence.errors import Invalid, problems
from evidence.values import MAX_PAYLOAD_BYTES, loads, storable_json

_PLAUSIBLE = [
    MinValueValidator(datetime(2000, 1, 1, tzinfo=UTC)),
    MaxValueValidator(datetime(2200, 1, 1, tzinfo=UTC)),
]


class JsonField(forms.CharField):
    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        try:
            return storable_json(loads(text), MAX_PAYLOAD_BYTES) if text else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class Why(forms.Form):
    reason = forms.CharField(required=False)


class Act(Why):
    version = forms.IntegerField(required=False)


class Planned(Act):
    plan_hash = forms.CharField(required=False, empty_value=None)


class Resolve(Act):
    outcome = forms.ChoiceField(
        choices=[("accepted", ""), ("rejected", "")],
        error_messages={"required": "choose whether the step happened"},
    )
    then = forms.ChoiceField(choices=[("continue", ""), ("hold", "")], required=False)
    provider_message_id = forms.CharField(required=False, max_length=256)
    result = JsonField(required=False)


class Replay(forms.Form):
    from_step = forms.CharField(required=False, empty_value=None)
    payload = JsonField(required=False)
    resend = forms.BooleanField(required=False)
    expires_at = forms.DateTimeField(required=False)
    may_repeat = forms.BooleanField(required=False)
    close = forms.BooleanField(required=False)


class Preview(forms.Form):
    action = forms.ChoiceField(choices=BatchAction.choices)
    of = forms.ChoiceField(choices=[("selected", ""), ("matching", ""), ("batch", "")])
    filter = forms.CharField(required=False)  # a query string
    batch = forms.IntegerField(required=False)


class Confirm(Why):
    rate = forms.FloatField(required=False)


class Claim(forms.Form):
    do = forms.ChoiceField(choices=[("claim", ""), ("release", ""), ("note", "")])
    take_from = forms.CharField(required=False)
    text = forms.CharField(required=False)


class Switch(Act):
    do = forms.ChoiceField(choices=[("on", ""), ("off", ""), ("remove", "")])


class Period(forms.Form):
    range = forms.ChoiceField(choices=[(name, name) for name in RANGES], required=False)
    since = forms.DateTimeField(required=False, validators=_PLAUSIBLE)
    until = forms.DateTimeField(required=False, validators=_PLAUSIBLE)
    workflow = forms.CharField(required=False, max_length=128)
    provider = forms.CharField(required=False, max_length=128)
    line = forms.CharField(required=False, max_length=300)


def options(data: QueryDict) -> Options:
    if "payload" in data and not str(data["payload"]).strip():
        raise Invalid("payload", "is empty; reload the page to get the original back")
    try:
        return Options(**read(Replay, data))
    except ValidationError as error:
        raise Invalid("replay", problems(error)) from None
