"""What needs a person right now. It never looks at alerts or their delivery."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from urllib.parse import urlencode

from django.db.models import Count, Exists, Max, Min, OuterRef, Q, QuerySet
from django.utils import timezone

from dashboard.durations import age
from dashboard.measures.definitions import waiting_runs
from deadletters.causes import OUTAGE
from deadletters.models import Batch, BatchItem, BatchStatus, Cause, Letter, LetterStatus
from evidence.catalog import catalog
from evidence.config import config
from evidence.heartbeats import presence
from evidence.models import Event, Provider

MOST_CAUSES = 10  # with an alert each at one time; further ones share one
RULE_PATIENCE = 15  # seconds for a rule to end its own halted batch, if an outage is to blame


class Kind(StrEnum):
    """What an incident is about. The values are stored in alerts' keys, so they must not change."""

    PROVIDER = "provider"
    CAUSE = "cause"
    MORE_CAUSES = "more causes"
    COMPENSATIONS = "compensations"
    VERDICTS = "verdicts"
    BATCH = "batch"
    OLD_LETTERS = "old letters"
    QUEUE = "queue"
    WORKERS = "workers"


def alert_key(kind: Kind, id: int | str | None = None) -> str:
    """What ties an incident to its alert. Keys are only compared, never taken apart."""
    if id is None:
        return kind.value
    return f"{kind.value} {id}"


@dataclass(frozen=True, kw_only=True)
class Incident:
    """Something that needs a person, as it stands now."""

    key: str
    title: str  # the same for as long as it lasts: PagerDuty knows an incident by it
    text: str
    path: str
    newest: int = 0  # when this grows there is news
    patience: float = 0  # seconds that it must last before anyone is told
    causes: list[int] = field(default_factory=list)


def current_incidents(open_keys: set[str]) -> Iterator[Incident]:
    """`open_keys` are those of the open alerts, which last until their letters are settled."""
    pending = Letter.objects.filter(status=LetterStatus.PENDING_REVIEW, cause__test=False)
    yield from _letters_to_review(pending, open_keys)
    yield from _failed_compensations(pending)
    yield from _contradicted_verdicts()
    yield from _stopped_batches()
    yield from _old_letters(pending)
    yield from _late_steps()
    yield from _missing_workers()


@dataclass(frozen=True, kw_only=True)
class _Tally:
    """The pending letters of one cause."""

    cause: Cause
    size: int
    with_effects: int
    in_doubt: int
    newest: int

    @property
    def deserves_alert(self) -> bool:
        """A new cause does. A known one does for effects, doubt or a sensitive tool."""
        if not self.cause.alerted or self.with_effects or self.in_doubt:
            return True
        tool = catalog().tools.get(self.cause.tool)
        return tool is not None and tool.sensitive


def _letters_to_review(pending: QuerySet[Letter], open_keys: set[str]) -> Iterator[Incident]:
    """One for each cause, except that all the causes of a provider's outage are one incident."""
    down = _providers_down()
    outages: dict[str, list[_Tally]] = {provider: [] for provider in down}
    by_key: dict[str, _Tally] = {}
    for tally in _tallies(pending):
        if tally.cause.reason in OUTAGE:
            outages.setdefault(tally.cause.provider, []).append(tally)
        else:
            by_key[alert_key(Kind.CAUSE, tally.cause.pk)] = tally

    # While the shared alert is open, it takes all that has no alert of its own.
    sharing = alert_key(Kind.MORE_CAUSES) in open_keys
    further: list[_Tally] = []

    for provider, tallies in outages.items():
        is_open = alert_key(Kind.PROVIDER, provider) in open_keys
        if is_open or provider in down or any(tally.deserves_alert for tally in tallies):
            yield _outage(provider, tallies, breaker_open=provider in down)
        elif sharing:
            further += tallies

    room = MOST_CAUSES - len(open_keys & by_key.keys())
    for key, tally in by_key.items():
        if key in open_keys:
            yield _single_cause(key, tally)
        elif tally.deserves_alert and room > 0 and not sharing:
            room -= 1
            yield _single_cause(key, tally)
        elif tally.deserves_alert or sharing:
            further.append(tally)

    if further:
        yield _counted(
            further,
            key=alert_key(Kind.MORE_CAUSES),
            title="Letters of many further causes",
            opening=f"Causes: {len(further):,}. ",
            path="/causes/",
        )


def _providers_down() -> set[str]:
    names = Provider.objects.exclude(open_until=None).values_list("name", flat=True)
    return set(names) & catalog().providers.keys()


def _tallies(pending: QuerySet[Letter]) -> list[_Tally]:
    """The largest first."""
    rows = pending.values("cause").annotate(
        size=Count("pk"),
        with_effects=Count("pk", filter=Q(effects__gt=0)),
        in_doubt=Count("pk", filter=Q(doubt=True)),
        newest=Max("pk"),
    )
    largest_first = list(rows.order_by("-size"))
    causes = Cause.objects.in_bulk([row["cause"] for row in largest_first])
    return [
        _Tally(
            cause=causes[row["cause"]],
            size=row["size"],
            with_effects=row["with_effects"],
            in_doubt=row["in_doubt"],
            newest=row["newest"],
        )
        for row in largest_first
    ]


def _outage(provider: str, tallies: list[_Tally], *, breaker_open: bool) -> Incident:
    return _counted(
        tallies,
        key=alert_key(Kind.PROVIDER, provider),
        title=f"Calls to {provider} are failing",
        opening="Its breaker is open. " if breaker_open else "",
        path=f"/dead-letters/?{urlencode({'provider': provider})}",
    )


def _single_cause(key: str, tally: _Tally) -> Incident:
    cause = tally.cause
    return _counted(
        [tally],
        key=key,
        title=f"{cause.title} (cause {cause.pk})",
        opening=f"{cause.pattern}\n",
        path=cause.get_absolute_url(),
    )


def _counted(tallies: list[_Tally], *, key: str, title: str, opening: str, path: str) -> Incident:
    """An incident whose text is `opening` and then the numbers of its letters."""
    size = sum(tally.size for tally in tallies)
    with_effects = sum(tally.with_effects for tally in tallies)
    in_doubt = sum(tally.in_doubt for tally in tallies)
    counts = f"Letters to review: {size:,}. With effects: {with_effects:,}. In doubt: {in_doubt:,}."
    return Incident(
        key=key,
        title=title,
        text=opening + counts,
        path=path,
        newest=max((tally.newest for tally in tallies), default=0),
        causes=[tally.cause.pk for tally in tallies],
    )


def _failed_compensations(pending: QuerySet[Letter]) -> Iterator[Incident]:
    failed = pending.exclude(compensation_error="").aggregate(size=Count("pk"), last=Max("pk"))
    if failed["size"]:
        yield Incident(
            key=alert_key(Kind.COMPENSATIONS),
            title="A compensation failed",
            text=f"Letters whose effects are not all undone: {failed['size']:,}.",
            path=Letter(pk=failed["last"]).get_absolute_url(),
            newest=failed["size"],
        )


def _contradicted_verdicts() -> Iterator[Incident]:
    events = Event.objects.filter(needs_review=True, step__run__test=False)
    if event := events.select_related("step__run").order_by("pk").last():
        assert event.step
        yield Incident(
            key=alert_key(Kind.VERDICTS),
            title="New evidence contradicts a verdict",
            text=f"In run {event.step.run.name}.",
            path=event.step.run.get_absolute_url(),
            newest=event.pk,
        )


def _stopped_batches() -> Iterator[Incident]:
    """Those that are halted, and those that a rule made and nobody has been asked to approve."""
    halted = Q(status=BatchStatus.HALTED)
    unasked = Q(status=BatchStatus.AWAITING_APPROVAL, rule_id__isnull=False)
    not_a_test = Exists(BatchItem.objects.filter(batch=OuterRef("pk"), letter__cause__test=False))
    for batch in Batch.objects.filter(halted | unasked, not_a_test):
        yield Incident(
            key=alert_key(Kind.BATCH, batch.pk),
            title=f"Batch {batch.pk} is {batch.get_status_display().lower()}",
            text=f"{batch.action.capitalize()} by {batch.owner}. {batch.halt_reason}",
            path=batch.get_absolute_url(),
            patience=RULE_PATIENCE if batch.rule_id and batch.halt_reason else 0,
        )


def _old_letters(pending: QuerySet[Letter]) -> Iterator[Incident]:
    since = timezone.now() - timedelta(seconds=config().alerts.letter_age)
    letters = pending.filter(arrived_at__lt=since)
    old = letters.aggregate(size=Count("pk"), oldest=Min("arrived_at"), newest=Max("pk"))
    if old["size"]:
        yield Incident(
            key=alert_key(Kind.OLD_LETTERS),
            title="Letters are left waiting",
            text=f"Older than {age(since)}: {old['size']:,}. The oldest: {age(old['oldest'])}.",
            path="/dead-letters/",
            newest=old["newest"],
        )


def _late_steps() -> Iterator[Incident]:
    since = timezone.now() - timedelta(seconds=config().alerts.queue_age)
    runs = waiting_runs().filter(test=False, waiting_since__lt=since)
    late = runs.aggregate(size=Count("pk"), oldest=Min("waiting_since"))
    if late["size"]:
        yield Incident(
            key=alert_key(Kind.QUEUE),
            title="Steps are left waiting",
            text=f"For over {age(since)}: {late['size']:,}. The oldest: {age(late['oldest'])}.",
            path="/measures/queue_age/rows/",
        )


def _missing_workers() -> Iterator[Incident]:
    if not presence("worker").alive:
        yield Incident(
            key=alert_key(Kind.WORKERS),
            title="No worker is running",
            text="No step is taken until one starts.",
            path="/",
            patience=config().alerts.worker_silence,
        )
