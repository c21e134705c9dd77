"""What needs a person right now. It never looks at alerts or their delivery."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from django.db.models import Count, Exists, Max, Min, OuterRef, Q
from django.utils import timezone

from dashboard.measures.definitions import waiting_runs
from dashboard.web.tags import age
from deadletters.causes import OUTAGE
from deadletters.models import Batch, BatchItem, BatchStatus, Cause, Letter, LetterStatus
from evidence.catalog import catalog
from evidence.config import config
from evidence.heartbeats import presence
from evidence.models import Event, Provider

MOST_CAUSES = 10  # with an alert each at one time; further ones share one
MORE = "more causes"


@dataclass(frozen=True)
class Trouble:
    key: str
    title: str  # the same for as long as it lasts: PagerDuty knows an incident by it
    text: str
    path: str
    newest: int = 0  # when this grows there is news
    patience: float = 0  # seconds that it must last before anyone is told
    causes: list[int] = field(default_factory=list)


def troubles(known: set[str]) -> Iterator[Trouble]:
    """`known` are the keys of open alerts, which last until their letters are settled."""
    pending = Letter.objects.filter(status=LetterStatus.PENDING_REVIEW, cause__test=False)
    yield from _of_letters(pending, known)
    yield from _of_settling(pending)
    yield from _of_engine()


def _of_letters(pending: Any, known: set[str]) -> Iterator[Trouble]:
    """One for each cause, except that all the causes of a provider's outage are one trouble."""
    rows = pending.values("cause").annotate(
        size=Count("pk"),
        with_effects=Count("pk", filter=Q(effects__gt=0)),
        in_doubt=Count("pk", filter=Q(doubt=True)),
        newest=Max("pk"),
    )
    found = {row["cause"]: row for row in rows.order_by("-size")}
    causes = Cause.objects.in_bulk(found)
    down = set(Provider.objects.exclude(open_until=None).values_list("name", flat=True))
    down &= catalog().providers.keys()
    sensitive = {name for name, tool in catalog().tools.items() if tool.sensitive}
    groups: dict[str, list[Any]] = defaultdict(list, {f"provider {name}": [] for name in down})
    for pk, row in found.items():
        cause = row["cause"] = causes[pk]
        row["urgent"] = row["with_effects"] or row["in_doubt"] or cause.tool in sensitive
        groups[f"provider {cause.provider}" if cause.reason in OUTAGE else str(cause)].append(row)
    room, more = MOST_CAUSES - sum(key.startswith("cause ") for key in known & groups.keys()), []
    for key, group in groups.items():
        kind, _, name = key.partition(" ")
        wanted = any(row["urgent"] or not row["cause"].alerted for row in group)
        if kind == "provider" and (wanted or key in known or name in down):
            state = "Its breaker is open. " * (name in down)
            path = f"/dead-letters/?{urlencode({'provider': name})}"
            yield _counted(key, f"Calls to {name} are failing", state, path, group)
        elif key in known or (wanted and room > 0 and MORE not in known):
            room -= key not in known
            cause = group[0]["cause"]
            title = f"{cause.title} ({cause})"
            yield _counted(key, title, f"{cause.pattern}\n", cause.get_absolute_url(), group)
        elif wanted or MORE in known:
            more += group
    if more:
        title, state = "Letters of many further causes", f"Causes: {len(more):,}. "
        yield _counted(MORE, title, state, "/causes/", more)


def _counted(key: str, title: str, state: str, path: str, group: list[Any]) -> Trouble:
    size, effects, doubt = (sum(r[n] for r in group) for n in ("size", "with_effects", "in_doubt"))
    text = f"{state}Letters to review: {size:,}. With effects: {effects:,}. In doubt: {doubt:,}."
    newest = max((row["newest"] for row in group), default=0)
    return Trouble(key, title, text, path, newest, causes=[row["cause"].pk for row in group])


def _of_settling(pending: Any) -> Iterator[Trouble]:
    failed = pending.exclude(compensation_error="").aggregate(size=Count("pk"), last=Max("pk"))
    if failed["size"]:
        text = f"Letters whose effects are not all undone: {failed['size']:,}."
        path = Letter(pk=failed["last"]).get_absolute_url()
        yield Trouble("compensations", "A compensation failed", text, path, failed["size"])

    doubted = Event.objects.filter(needs_review=True, step__run__test=False)
    if event := doubted.select_related("step__run").order_by("pk").last():
        assert event.step
        text, path = f"In run {event.step.run}.", event.step.run.get_absolute_url()
        yield Trouble("verdicts", "New evidence contradicts a verdict", text, path, event.pk)

    real = Exists(BatchItem.objects.filter(batch=OuterRef("pk"), letter__cause__test=False))
    unasked = Q(status=BatchStatus.AWAITING_APPROVAL, rule_id__isnull=False)
    for batch in Batch.objects.filter(Q(status=BatchStatus.HALTED) | unasked, real):
        title = f"Batch {batch.pk} is {batch.get_status_display().lower()}"
        text = f"{batch.action.capitalize()} by {batch.owner}. {batch.halt_reason}"
        # A rule ends its own halted batch if an outage is to blame.
        patience = 15 if batch.rule_id and batch.halt_reason else 0
        yield Trouble(str(batch), title, text, batch.get_absolute_url(), patience=patience)

    since = timezone.now() - timedelta(seconds=config().alerts.letter_age)
    old = pending.filter(arrived_at__lt=since)
    left = old.aggregate(size=Count("pk"), oldest=Min("arrived_at"), newest=Max("pk"))
    if left["size"]:
        text = f"Older than {age(since)}: {left['size']:,}. The oldest: {age(left['oldest'])}."
        yield Trouble(
            "old letters", "Letters are left waiting", text, "/dead-letters/", left["newest"]
        )


def _of_engine() -> Iterator[Trouble]:
    limits = config().alerts
    since = timezone.now() - timedelta(seconds=limits.queue_age)
    late = waiting_runs().filter(test=False, waiting_since__lt=since)
    queue = late.aggregate(size=Count("pk"), oldest=Min("waiting_since"))
    if queue["size"]:
        text = f"For over {age(since)}: {queue['size']:,}. The oldest: {age(queue['oldest'])}."
        yield Trouble("queue", "Steps are left waiting", text, "/measures/queue_age/rows/")
    if not presence("worker").alive:
        text = "No step is taken until one starts."
        yield Trouble("workers", "No worker is running", text, "/", patience=limits.worker_silence)
