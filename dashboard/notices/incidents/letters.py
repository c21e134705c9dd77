"""Incidents about letters, and about what people and rules did with them.

The database does the counting, so a pass takes the same memory however many causes there are."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.db.models import Count, Exists, Max, Min, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from dashboard.durations import age, exactly
from dashboard.measures import settling
from dashboard.notices.incidents.base import Incident, Kind, Tally, real_letters, to_review
from deadletters import audit
from deadletters.causes import OF_AN_OUTAGE
from deadletters.context import runbooks
from deadletters.models import OPEN, Batch, BatchItem, BatchStatus, Cause, Letter, LetterStatus
from evidence.config import config
from evidence.models import SAID_NO, Event

MOST_CAUSES = 10  # with an alert each at one time; further ones share one
RULE_PATIENCE = 15  # seconds for a rule to end its own halted batch, if an outage is to blame

_NO_OUTCOME_YET = "No letter is left to review, but a replay or a compensation is still under way."


def causes(open_keys: set[str]) -> Iterator[Incident]:
    """One for each cause but those of an outage. It lasts until its letters are settled.

    A cancel or a decline is no failure, and begins one only if it leaves doubt."""
    letters = real_letters().exclude(OF_AN_OUTAGE).exclude(reason__in=SAID_NO, doubt=False)
    cause_ids = [int(name) for name in Kind.CAUSE.names_in(open_keys)]
    # While the shared alert is open, it takes all that has no alert of its own.
    sharing = Kind.MORE_CAUSES.key() in open_keys
    if not sharing:
        room = max(MOST_CAUSES - len(cause_ids), 0)
        cause_ids += _gravest(letters.exclude(cause__in=cause_ids), room)

    for cause in Cause.objects.filter(pk__in=cause_ids).order_by("pk"):
        # One that an earlier release began may be of an outage's cause, and must not end early.
        yield from _while_unsettled(
            real_letters().filter(cause=cause),
            key=Kind.CAUSE.key(cause.pk),
            title=f"{cause.title} (cause {cause.pk})",
            opening=_about(cause),
            path=cause.get_absolute_url(),
        )

    further = letters.exclude(cause__in=cause_ids)
    count = to_review(further).values("cause").distinct().count()
    if count or sharing:
        yield from _while_unsettled(
            further,
            key=Kind.MORE_CAUSES.key(),
            title="Letters of many further causes",
            opening=f"Causes: {count:,}. ",
            path="/causes/",
        )


def _about(cause: Cause) -> str:
    lines = [cause.pattern]
    if cause.owner:
        lines.append(f"Owner: {cause.owner}")
    if cause.ticket:
        lines.append(f"Ticket: {cause.ticket}")
    return "\n".join(lines) + "\n"


def _gravest(letters: QuerySet[Letter], limit: int) -> list[int]:
    """The causes with the most doubt, then with the most effects, then with the most letters."""
    tallies: Any = to_review(letters).values("cause").annotate(**Tally.columns())
    in_order = tallies.order_by("-in_doubt", "-with_effects", "-size", "cause")
    return [row["cause"] for row in in_order[:limit]]


def _while_unsettled(
    letters: QuerySet[Letter], *, key: str, title: str, opening: str, path: str
) -> Iterator[Incident]:
    """An incident with the numbers of these letters, unless all of them are settled."""
    tally = Tally(**to_review(letters).aggregate(**Tally.columns()))
    if tally.size:
        text = opening + tally.words
    elif _under_way(letters):
        text = opening + _NO_OUTCOME_YET
    else:
        return
    yield Incident(
        key=key,
        title=title,
        text=text,
        path=path,
        runbooks=runbooks.of_letters(to_review(letters)),
        newest=tally.newest,
    )


def _under_way(letters: QuerySet[Letter]) -> bool:
    compensating = letters.filter(status=LetterStatus.COMPENSATING)
    return compensating.exists() or letters.filter(settling.UNDER_WAY).exists()


def failed_compensations(open_keys: set[str]) -> Iterator[Incident]:
    """It lasts through a second try, until that has worked."""
    key = Kind.COMPENSATIONS.key()
    failed = ~Q(compensation_error="")
    failures = audit.about_the_letter().filter(action="letter.compensation_failed")
    if key in open_keys:
        failed |= Q(Exists(failures), status=LetterStatus.COMPENSATING)
    latest_failure = Subquery(failures.order_by("-pk").values("pk")[:1])
    letters = real_letters().filter(failed, status__in=OPEN)
    facts = letters.aggregate(
        size=Count("pk"),
        in_doubt=Count("pk", filter=Q(doubt=True)),
        last=Max("pk"),
        newest=Max(latest_failure, default=0),
    )
    title = "A compensation failed"
    if facts["in_doubt"] == facts["size"]:
        title = "A compensation is in doubt"
    if facts["size"]:
        yield Incident(
            key=key,
            title=title,
            text=f"Letters whose effects are not all undone: {facts['size']:,}.",
            path=Letter(pk=facts["last"]).get_absolute_url(),
            runbooks=runbooks.of_letters(letters),
            newest=facts["newest"],
        )


def contradicted_verdicts() -> Iterator[Incident]:
    """It lasts until a person has reviewed the evidence."""
    events = Event.objects.filter(needs_review=True, step__run__test=False)
    if event := events.select_related("step__run").order_by("pk").last():
        assert event.step
        yield Incident(
            key=Kind.VERDICTS.key(),
            title="New evidence contradicts a verdict",
            text=f"In run {event.step.run.name}.",
            path=event.step.run.get_absolute_url(),
            runbooks=runbooks.of_step(event.step),
            newest=event.pk,
        )


def stopped_batches() -> Iterator[Incident]:
    """Those that are halted, and those that a rule made and nobody has been asked to approve."""
    halted = Q(status=BatchStatus.HALTED)
    unasked = Q(status=BatchStatus.AWAITING_APPROVAL, rule_id__isnull=False)
    not_a_test = Exists(BatchItem.objects.filter(batch=OuterRef("pk"), letter__cause__test=False))
    for batch in Batch.objects.filter(halted | unasked, not_a_test):
        yield Incident(
            key=Kind.BATCH.key(batch.pk),
            title=f"Batch {batch.pk} is {batch.get_status_display().lower()}",
            text=f"{batch.action.capitalize()} by {batch.owner}. {batch.halt_reason}",
            path=batch.get_absolute_url(),
            patience=RULE_PATIENCE if batch.rule_id and batch.halt_reason else 0,
        )


def old_letters() -> Iterator[Incident]:
    """Letters that nobody has looked after."""
    limit = config().alerts.letter_age
    since = timezone.now() - timedelta(seconds=limit)
    letters = to_review(real_letters()).filter(arrived_at__lt=since)
    old = letters.aggregate(size=Count("pk"), oldest=Min("arrived_at"), newest=Max("pk"))
    if old["size"]:
        yield Incident(
            key=Kind.OLD_LETTERS.key(),
            title="Letters are left waiting",
            text=f"Older than {exactly(limit)}: {old['size']:,}. The oldest: {age(old['oldest'])}.",
            path="/dead-letters/",
            runbooks=runbooks.of_letters(letters),
            newest=old["newest"],
        )
