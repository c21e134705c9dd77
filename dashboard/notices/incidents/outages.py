"""A provider that fails is one incident, with all the letters and the waiting that it causes."""

from typing import Any
from urllib.parse import urlencode

from django.db.models import Q

from dashboard.measures import queue, settling
from dashboard.notices.incidents.base import Incident, Kind, Tally, real_letters, to_review
from deadletters.causes import OF_AN_OUTAGE
from evidence.catalog import catalog
from evidence.models import Provider, Step, StepStatus


def by_provider(open_keys: set[str]) -> dict[str, Incident]:
    """One begins with a letter or an open breaker. It ends once the provider has answered a call,
    and its letters are settled."""
    rows: Any = to_review(real_letters().filter(OF_AN_OUTAGE)).values("cause__provider")
    tallies = {}
    for row in rows.annotate(**Tally.columns()):
        name = row.pop("cause__provider")
        tallies[name] = Tally(**row)
    failing = Provider.objects.filter(failures__gt=0).in_bulk()
    down = [name for name, provider in failing.items() if _is_down(provider)]

    incidents = {}
    for name in sorted({*tallies, *down, *Kind.PROVIDER.names_in(open_keys)}):
        provider = failing.get(name) or Provider(name)
        if incident := _outage(provider, tallies.get(name, Tally())):
            incidents[name] = incident
    return incidents


def _is_down(provider: Provider) -> bool:
    """A provider that has left nixie.toml keeps its row, and nothing will close its breaker."""
    return provider.open_until is not None and provider.name in catalog().providers


def _outage(provider: Provider, tally: Tally) -> Incident | None:
    """None if there is evidence that it is over."""
    name = provider.name
    its_letters = real_letters().filter(OF_AN_OUTAGE, cause__provider=name)
    replays = its_letters.filter(settling.UNDER_WAY).count()
    if not (tally.size or replays or provider.failures):
        return None
    waiting = 0
    if provider.failures:
        waiting = queue.waiting().filter(its_provider=name).count()
    quiet = not (tally.size or replays or _is_retried(name))

    sentences = [_standing(provider)]
    if tally.size:
        sentences.append(tally.words)
    if waiting:
        sentences.append(f"Runs that wait for it: {waiting:,}.")
    if replays:
        sentences.append(f"Replays under way: {replays:,}.")
    if quiet:
        sentences.append("No letter is left, and whether it is back is not known.")
    return Incident(
        key=Kind.PROVIDER.key(name),
        title=f"Calls to {name} are failing",
        text=" ".join(sentences),
        path=_path(name, letters=tally.size, waiting=waiting),
        newest=tally.newest,
        quiet=quiet,
        lapses=quiet and not _is_down(provider),
    )


def _is_retried(provider: str) -> bool:
    """Whether any step that it has failed is still being tried. A first try shows nothing yet."""
    retried = Q(status=StepStatus.RETRYABLE) | Q(status=StepStatus.RUNNING, tries__gt=1)
    return Step.objects.filter(retried, provider=provider, run__due_at__isnull=False).exists()


def _standing(provider: Provider) -> str:
    if provider.open_until:
        return "Its breaker is open."
    if provider.failures:
        return "Its latest call failed."
    return "Its latest call was answered."


def _path(name: str, *, letters: int, waiting: int) -> str:
    """The page with the rows that the alert counts."""
    if letters:
        return f"/dead-letters/?{urlencode({'provider': name, 'outage': 'yes', 'test': 'no'})}"
    if waiting:
        return f"/measures/queue_age/rows/?{urlencode({'provider': name})}"
    return "/providers/"
