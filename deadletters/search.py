"""Finds runs and steps by a whole value, as a person would paste it. Each way has an index."""

import re

from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Lower

from evidence import teams
from evidence.models import Run, Step
from evidence.reconciliation import deliveries
from evidence.steps import addresses_in


def run_named(text: str) -> Q:
    """Runs with this run id, or with this task id from their source."""
    return Q(run_id=text) | (Q(task_id=text) & ~Q(task_id=""))


def run_id_stem(task_id: str) -> str:
    """What the ids of a reported task's runs begin with. Stored ids depend on it."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", task_id[:100])


def address_in(text: str) -> str:
    """The mail address that the text is, as addresses are stored; or nothing."""
    return next(iter(addresses_in(text)), "")


def steps_named(text: str) -> QuerySet[Step]:
    """The steps with this key, provider's id or Message-ID, which may lack its angle brackets."""
    bare = text.removeprefix("<").removesuffix(">")
    with_the_id = Q(provider_message_id__in=[text, bare, f"<{bare}>"]) & ~Q(provider_message_id="")
    named = Q(idempotency_key=text) | with_the_id
    # A mail in doubt has no id on record, but its Message-ID and its tag are made of its reference.
    if referred_to := deliveries.referred_to(bare.partition("@")[0]):
        named |= Q(pk=referred_to.pk)
    return Step.objects.filter(named).order_by()


def runs_about(text: str) -> set[int]:
    """The ids of the runs with this id, subject or address, or with a step that has it.

    They are of any team, and serve only to narrow a query. That one then checks a page of runs,
    where this would have to look up the run of every step.
    """
    with teams.everything():
        return {pk for (pk,) in _ways_to(text)}


def _ways_to(text: str) -> QuerySet:
    runs = Run.objects.values_list("pk")
    # A database's own lower() may know only ASCII, so it is given the usual spellings.
    spellings = {text, text.lower(), text.upper(), text.title(), text.capitalize()}
    by_subject = runs.alias(lowered=Lower("subject"))
    ways = [
        by_subject.filter(lowered__in=[Lower(Value(spelling)) for spelling in spellings]),
        steps_named(text).values_list("run"),
    ]
    if address := address_in(text):
        steps = Step.objects.order_by().values_list("run")
        ways.append(steps.exclude(addresses=[]).filter(addresses__contains=[address]))
        ways.append(runs.exclude(addresses=[]).filter(addresses__contains=[address]))
    return runs.filter(run_named(text)).union(*ways)
