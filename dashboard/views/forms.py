"""Reads what the pages' forms send. The rules themselves are in the services."""

from datetime import UTC, datetime
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.http import QueryDict
from pydantic import ValidationError

from dashboard.measures.series import RANGES
from deadletters.models import BatchAction
from deadletters.plans import Options
from evidence.errors import Invalid, problems
from evidence.values import MAX_PAYLOAD_BYTES, is_id, loads, storable_json, storable_text

_PLAUSIBLE = [
    MinValueValidator(datetime(2000, 1, 1, tzinfo=UTC)),
    MaxValueValidator(datetime(2200, 1, 1, tzinfo=UTC)),
]


class JsonField(forms.CharField):
    """A text area that holds JSON."""

    def to_python(self, value: Any) -> Any:
        """The value that the text spells, or None if it is empty."""
        text = super().to_python(value)
        if not text:
            return None
        try:
            return storable_json(loads(text), MAX_PAYLOAD_BYTES)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class Why(forms.Form):
    """The reason, for the audit log. The service refuses an empty one."""

    reason = forms.CharField(required=False)


class Act(Why):
    """A reason, and the version of the letter or rule that the page showed."""

    version = forms.IntegerField(required=False)


class Planned(Act):
    """An action on a letter, with the hash of the plan that the page showed."""

    plan_hash = forms.CharField(required=False, empty_value=None)
    steps_hash = forms.CharField(required=False, empty_value=None)


class Resolve(Act):
    """A person's verdict on a step in doubt, or on a call that diverged."""

    outcome = forms.ChoiceField(
        choices=[(name, "") for name in ("accepted", "rejected", "same", "new")],
        error_messages={"required": "choose whether the step happened"},
    )
    then = forms.ChoiceField(choices=[("continue", ""), ("hold", "")], required=False)
    step_id = forms.CharField(required=False)
    provider_message_id = forms.CharField(required=False, max_length=256)
    result = JsonField(required=False)


class Replay(forms.Form):
    """The options of a replay."""

    from_step = forms.CharField(required=False, empty_value=None)
    payload = JsonField(required=False)
    resend = forms.BooleanField(required=False)
    expires_at = forms.DateTimeField(required=False)
    may_repeat = forms.BooleanField(required=False)
    keep_sent = forms.BooleanField(required=False)
    close = forms.BooleanField(required=False)


class Assignment(forms.Form):
    """A cause's owner and ticket, and those that the page showed."""

    owner = forms.CharField(required=False)
    ticket = forms.CharField(required=False)
    shown_owner = forms.CharField(required=False)
    shown_ticket = forms.CharField(required=False)


class Chosen(forms.Form):
    """The letters of a new batch."""

    of = forms.ChoiceField(choices=[("selected", ""), ("matching", ""), ("batch", "")])
    filter = forms.CharField(required=False)  # a query string
    batch = forms.IntegerField(required=False)


class Preview(Chosen):
    """The action and the letters of a new batch."""

    action = forms.ChoiceField(choices=BatchAction.choices)


class Settle(forms.Form):
    """What an operator says of a provider's list."""

    provider = forms.CharField(required=False)
    complete = forms.BooleanField(required=False)
    then = forms.ChoiceField(choices=[("continue", ""), ("hold", "")])


class Confirm(Why):
    """Starts a batch, at a rate in letters a second."""

    rate = forms.FloatField(required=False)


class Claim(forms.Form):
    """Claims or releases a letter or a cause, or adds a note to it."""

    do = forms.ChoiceField(choices=[("claim", ""), ("release", ""), ("note", "")])
    take_from = forms.CharField(required=False)
    text = forms.CharField(required=False)


class Switch(Act):
    """Switches a rule on or off, or removes it."""

    do = forms.ChoiceField(choices=[("on", ""), ("off", ""), ("remove", "")])


class Answer(Why):
    """To calls that wait for approval."""

    do = forms.ChoiceField(choices=[("approve", ""), ("decline", "")])


class Edit(forms.Form):
    """What a call is to be made with instead."""

    payload = JsonField(required=False)


class After(forms.Form):
    """Where a page of a list that starts with its oldest row begins."""

    after = forms.IntegerField(required=False, min_value=0, max_value=10**18)


class Workflow(Why):
    """Names a workflow."""

    workflow = forms.CharField(max_length=128)


class Worker(forms.Form):
    """Names a worker."""

    name = forms.CharField(max_length=300)


class Period(forms.Form):
    """The time and the filters of a chart, or of the rows behind it."""

    range = forms.ChoiceField(choices=[(name, name) for name in RANGES], required=False)
    since = forms.DateTimeField(required=False, validators=_PLAUSIBLE)
    until = forms.DateTimeField(required=False, validators=_PLAUSIBLE)
    step = forms.IntegerField(required=False, min_value=1, max_value=10**8)  # seconds
    workflow = forms.CharField(required=False, max_length=128)
    provider = forms.CharField(required=False, max_length=128)
    line = forms.CharField(required=False, max_length=300)


def read(form: type[forms.Form], data: QueryDict) -> dict[str, Any]:
    """A form's cleaned data, or a refusal that names the first bad field."""
    bound = form({name: storable_text(str(value)) for name, value in data.items()})
    if bound.errors:
        name, errors = next(iter(bound.errors.items()))
        raise Invalid(name, str(errors[0]))
    return bound.cleaned_data


def ids(ticked: list[str], *, most: int) -> list[int]:
    """The ids of the rows that were chosen, each once."""
    if not all(is_id(pk) for pk in ticked):
        raise Invalid("ids", "must be numbers")
    if not 0 < len(ticked) <= most:
        raise Invalid("ids", f"select at least one, and at most {most:,}")
    return sorted({int(pk) for pk in ticked})


def verdict(data: QueryDict) -> dict[str, Any]:
    """The verdict that a form sent. After "no", the page hides the fields that are for "yes"."""
    shown = data.copy()
    if data.get("outcome") == "rejected":
        for name in ("provider_message_id", "result"):
            shown.pop(name, None)
    given = read(Resolve, shown)
    return given | {"then": given["then"] or "continue"}


def options(data: QueryDict) -> Options:
    """The replay options that a form sent."""
    if "payload" in data and not str(data["payload"]).strip():
        raise Invalid(
            "payload",
            "is empty; undo that, or reload the page and clear it, to get the original back",
        )
    try:
        return Options(**read(Replay, data))
    except ValidationError as error:
        raise Invalid("replay", problems(error)) from None
