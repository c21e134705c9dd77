"""A provider that fails is one incident, with all the letters and the waiting that it causes."""

from typing import Any
from urllib.parse import urlencode

from django.db.models import Q

from dashboard.measures import queue, settling
from dashboard.notices.incidents.base import Incident, Kind, Tally, real_letters, to_review
from deadletters.causes import OF_AN_OUTAGE
from deadletters.context import runbooks
from deadletters.providers import within_reach
from evidence import providers
from evidence.catalog import catalog
from evidence.models import Provider, Step, StepStatus
from evidence.providers import State
from evidence.tools.base import Limits


def by_provider(open_keys: set[str]) -> dict[str, Incident]:
    """One begins with a letter or an open breaker. It ends once the provider has answered a call,
    and its letters are settled."""
    rows: Any = to_review(real_letters().filter(OF_AN_OUTAGE)).values("cause__provider")
    tallies = {}
    for row in rows.annotate(**Tally.columns()):
        name = row.pop("cause__provider")
        tallies[name] = Tally(**row)
    begun = {*tallies, *Kind.PROVIDER.names_in(open_keys)}
    if not begun and not Provider.objects.exclude(open_until=None).exists():
        return {}
    # A provider that has left nixie.toml has no state: nothing would ever close its breaker.
    states = providers.states()
    down = [name for name, state in states.items() if state.row.open_until]
    down = list(set(down).intersection(within_reach()))

    incidents = {}
    for name in sorted({*begun, *down}):
        state = states.get(name) or State(Provider(name), Limits())
        if incident := _outage(state, tallies.get(name, Tally())):
            incidents[name] = incident
    return incidents


def _outage(state: State, tally: Tally) -> Incident | None:
    """None if there is evidence that it is over."""
    name = state.row.name
    failing = _latest_call_failed(state)
    its_letters = real_letters().filter(OF_AN_OUTAGE, cause__provider=name)
    replays = its_letters.filter(settling.UNDER_WAY).count()
    if not (tally.size or replays or failing):
        return None
    waiting = 0
    if failing:
        waiting = queue.waiting().filter(its_provider=name).count()
    quiet = not (tally.size or replays or _is_retried(name))

    sentences = []
    if state.row.open_until:
        sentences.append("Its breaker is open.")
    elif failing:
        sentences.append("Its latest call failed.")
    elif state.last_accepted and state.last_failed and state.last_accepted > state.last_failed:
        sentences.append("It has accepted a call since its last failure.")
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
        runbooks=runbooks.of_provider(name) | runbooks.of_letters(to_review(its_letters)),
        newest=tally.newest,
        quiet=quiet,
        lapses=quiet and not state.row.open_until,
    )


def _latest_call_failed(state: State) -> bool:
    """A tool that only its agent declares has no breaker to count its failures."""
    if state.row.name in catalog().providers or state.last_failed is None:
        return state.row.failures > 0
    return state.last_accepted is None or state.last_accepted < state.last_failed


def _is_retried(provider: str) -> bool:
    """Whether any step that it has failed is still being tried. A first try shows nothing yet."""
    retried = Q(status=StepStatus.RETRYABLE) | Q(status=StepStatus.RUNNING, tries__gt=1)
    return Step.objects.filter(retried, provider=provider, run__due_at__isnull=False).exists()


def _path(name: str, *, letters: int, waiting: int) -> str:
    """The page with the rows that the alert counts."""
    if letters:
        return f"/dead-letters/?{urlencode({'provider': name, 'outage': 'yes', 'test': 'no'})}"
    if waiting:
        return f"/measures/queue_age/rows/?{urlencode({'provider': name})}"
    return "/providers/"
