"""Which runs and steps are a person's own, as against those that only name them."""

from typing import Any

from dashboard.erasure import scanning
from dashboard.erasure.person import Person
from evidence.models import Run, Step
from evidence.steps import addresses_in
from evidence.values import dumps

_SENDERS = {"from", "from_", "from_email", "sender", "reply_to", "replyTo"}


def runs_and_steps(person: Person) -> tuple[set[int], set[int]]:
    """The ids of their runs, and of their steps in the runs that they share with others."""
    with_subject = Run.objects.exclude(subject="")
    runs = set(scanning.matching(with_subject, ["subject"], person.is_subject))
    steps: set[int] = set()
    for run_pk in _addressing(person.address) - runs:
        run = Run.objects.only("subject", "addresses").get(pk=run_pk)
        by_step = _recipients_by_step(run)
        if _is_theirs(run, person.address, list(by_step.values())):
            runs.add(run.pk)
        else:
            steps.update(pk for pk, named in by_step.items() if named == {person.address})
    steps.update(Step.objects.filter(undoes__in=steps).values_list("pk", flat=True))
    return runs | _of_the_same_tasks(runs), steps


def is_their_message(run: dict[str, Any], person: Person) -> bool:
    """Whether work from elsewhere has their address, and no other, inside a text or bytes."""
    if not (person.address and run["task_id"]) or run["subject"]:
        return False
    given = dumps(run["input"])
    without = person.removed_from(given)
    return without != given and "@" not in without


def is_namesakes(run_pk: int, person: Person) -> bool:
    """Whether the run has another address that an id could not tell from theirs."""
    named: set[str] = set()
    for subject, addresses in Run.objects.filter(pk=run_pk).values_list("subject", "addresses"):
        named.update(addresses, addresses_in(subject))
    for addresses in Step.objects.filter(run=run_pk).values_list("addresses", flat=True):
        named.update(addresses)
    if not person.address or person.address in named:
        return False
    return any(person.is_in_id(address) for address in named)


def _addressing(address: str) -> set[int]:
    """The runs that the customer search finds by this address."""
    if not address:
        return set()
    runs = Run.objects.exclude(addresses=[]).filter(addresses__contains=[address])
    steps = Step.objects.exclude(addresses=[]).filter(addresses__contains=[address])
    return {*runs.values_list("pk", flat=True), *steps.order_by().values_list("run", flat=True)}


def _is_theirs(run: Run, address: str, of_steps: list[set[str]]) -> bool:
    """It is not about another address, and its input or else all of it names only theirs."""
    if addresses_in(run.subject):
        return False
    of_input = _recipients(run, "input")
    return of_input == {address} or of_input.union(*of_steps) == {address}


def _recipients_by_step(run: Run) -> dict[int, set[str]]:
    steps = run.steps.filter(undoes=None).exclude(addresses=[]).only("run", "addresses")
    return {step.pk: _recipients(step, "payload") for step in steps.iterator()}


def _recipients(row: Run | Step, column: str) -> set[str]:
    """Whom a payload is for: those in its `to`, or else all that it names but its sender."""
    if len(row.addresses) < 2:
        return set(row.addresses)
    payload: Any = getattr(row, column)
    if not isinstance(payload, dict):
        return set(row.addresses)
    besides_senders = [value for key, value in payload.items() if key not in _SENDERS]
    return set(addresses_in(payload.get("to")) or addresses_in(besides_senders))


def _of_the_same_tasks(run_pks: set[int]) -> set[int]:
    """Work that ran elsewhere has a run for each failure, and not each report need name them."""
    found: set[int] = set()
    reported = Run.objects.reported()
    for chunk in scanning.in_chunks(run_pks):
        tasks = set(reported.filter(pk__in=chunk).values_list("source", "task_id"))
        alike = reported.filter(task_id__in=[task_id for _, task_id in tasks], subject="")
        for pk, source, task_id in alike.values_list("pk", "source", "task_id"):
            if (source, task_id) in tasks:
                found.add(pk)
    return found
