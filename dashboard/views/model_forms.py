"""What the forms for rules and for report schedules share."""

from collections.abc import Callable
from typing import Any

from django.forms import ModelForm
from django.http import HttpRequest

from dashboard.views.acting import operator
from deadletters import providers
from deadletters.models import Cause
from evidence import teams
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.guard import agents
from evidence.teams import tools as team_tools


def saved(request: HttpRequest, form: ModelForm, save: Callable[..., None]) -> bool:
    """Pass a posted form's row to its service. What that finds wrong goes beside the field."""
    if request.method != "POST":
        return False
    actor = operator(request)
    try:
        if form.is_valid():
            save(form.instance, actor=actor)
    except Invalid as error:
        form.add_error(error.field, error.problem)
    return form.is_valid()


def unheard_of(rule_or_schedule: Any) -> dict[str, str]:
    """By field, the names in a rule or a schedule that no configuration, agent or letter has."""
    # Such a tool is its own provider.
    declared_by_agents = set(providers.within_reach()) - catalog().providers.keys()
    configured: dict[str, Any] = {
        "workflow": {*filter(teams.has_workflow, catalog().workflows), *agents.presences()},
        "tool": {*team_tools.within_reach(), *declared_by_agents},
        "provider": providers.within_reach(),
    }
    unknown = {}
    for field, known_names in configured.items():
        name = getattr(rule_or_schedule, field, "")
        if not name or name in known_names:
            continue
        if not Cause.objects.filter(**{field: name}).exists():
            unknown[field] = name
    return unknown
