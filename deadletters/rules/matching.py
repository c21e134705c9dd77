"""Which letters a rule takes up, and when."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import Case, Exists, Q, QuerySet, Value, When
from django.utils import timezone

from deadletters import audit
from deadletters.batches.previews import MAX_LETTERS
from deadletters.blockers import Code
from deadletters.causes import OUTAGE
from deadletters.models import BatchAction, Cause, Condition, Letter, LetterStatus, Rule
from evidence import providers
from evidence.catalog import catalog
from evidence.config import config
from evidence.models import SAID_NO

MATCHES = ["workflow", "tool", "provider", "reason", "error_code"]
TRIAL_BACKOFF = 4  # each failed trial makes its run wait this many times longer for the next
GROWING_PAUSES = 10  # after so many trials, a run has the longest pause
LONGEST_TRIAL_PAUSE = 900  # seconds; a recovery may go unnoticed for this long


@dataclass(frozen=True)
class Due:
    """The letters that a rule would take up now."""

    letter_ids: list[int]
    trial: bool = False  # it is one letter, to test a provider that nothing else calls


def matching(rule: Rule) -> QuerySet[Letter]:
    """The letters, of any status, whose cause is as the rule says."""
    named = {name: getattr(rule, name) for name in MATCHES if getattr(rule, name)}
    if rule.condition == Condition.RECOVERED and not (rule.reason or rule.error_code):
        named["reason__in"] = OUTAGE  # a declined card is not cured by the next accepted one
    return Letter.objects.filter(cause__in=Cause.objects.filter(**named))


def judged(rule: Rule) -> Any:
    """The letters to review that match. `held_by` is the code of what holds one back, or empty."""
    letters = matching(rule).filter(status=LetterStatus.PENDING_REVIEW)
    if rule.max_age:
        letters = letters.filter(created_at__gt=timezone.now() - rule.max_age)
    cases = [When(holds, Value(code.value)) for code, holds in _blockers(rule).items()]
    return letters.annotate(held_by=Case(*cases, default=Value("")))


def due(rule: Rule) -> Due:
    """The letters whose condition holds or, failing that, one to try."""
    now = timezone.now()
    free = judged(rule).filter(held_by="", created_at__lte=now - (rule.delay or timedelta()))
    if rule.condition == Condition.DELAY:
        return Due(_first_ids(free))
    if rule.condition == Condition.EXPIRED:
        return Due(_first_ids(free.filter(run__expires_at__lte=now)))
    states = providers.states()
    recovered = _first_ids(free.filter(_recovered(states)))
    if recovered or rule.action == BatchAction.DISCARD:
        return Due(recovered)
    for name, state in states.items():
        of_its_outage = free.filter(cause__provider=name, reason__in=OUTAGE)
        if _needs_a_trial(state) and (letter_id := _rested(of_its_outage, state)):
            return Due([letter_id], trial=True)
    return Due([])


def _blockers(rule: Rule) -> dict[Code, Q]:
    now = timezone.now()
    decisions = audit.about_the_letter().filter(
        action__in=["letter.restore", "letter.resolve", "letter.match", "letter.compensate"],
    )
    blockers: dict[Code, Q] = {
        Code.UNTRACED: Q(trace_known=False) & ~Q(run__source__in=_sources_safe_to_repeat()),
        Code.DOUBT: Q(doubt=True),
        Code.CLAIMED: Q(claimed_until__gt=now) | Q(cause__claimed_until__gt=now),
        Code.DECIDED_BY_A_PERSON: Q(Exists(decisions), version__gt=1) | Q(reason__in=SAID_NO),
    }
    if rule.action == BatchAction.DISCARD:
        blockers[Code.LEAVES_EFFECTS] = Q(effects__gt=0)
    else:
        blockers[Code.EXPIRED] = Q(run__expires_at__lte=now)
        blockers[Code.CAP_REACHED] = Q(rule_replays__gte=rule.cap)
    return blockers


def _sources_safe_to_repeat() -> list[str]:
    sources = {name: catalog().source(name) for name in config().sources}
    return [name for name, source in sources.items() if source and source.safe_to_repeat]


def _first_ids(letters: QuerySet[Letter]) -> list[int]:
    return list(letters.order_by("pk").values_list("pk", flat=True)[:MAX_LETTERS])


def _recovered(states: dict[str, providers.State]) -> Q:
    recovered = Q(pk__in=[])
    for name, state in states.items():
        if state.row.paused or state.row.failures:
            continue
        # Any answer ends an outage, but a refusal is over only once a call was accepted.
        over = Q(reason__in=OUTAGE)
        if state.last_accepted:
            over |= Q(created_at__lt=state.last_accepted)
        recovered |= Q(cause__provider=name) & over
    return recovered


def _needs_a_trial(state: providers.State) -> bool:
    """Whether the provider is failing, and no other call has tested it lately."""
    now = timezone.now()
    if not state.row.failures or state.row.paused or state.barred:
        return False
    if state.row.is_on_trial(now):
        return False
    # A trial that ends in doubt costs a person a verdict, so each makes the next one wait longer.
    in_doubt = Letter.objects.filter(
        status=LetterStatus.PENDING_REVIEW,
        doubt=True,
        rule_trials__gt=0,
        cause__provider=state.row.name,
    )
    pause = _trial_pause(state, min(in_doubt.count(), GROWING_PAUSES))
    return state.last_failed is None or state.last_failed <= now - pause


def _trial_pause(state: providers.State, trials: int) -> timedelta:
    seconds = state.limits.breaker_cooldown * TRIAL_BACKOFF**trials
    return timedelta(seconds=min(seconds, LONGEST_TRIAL_PAUSE))


def _rested(letters: Any, state: providers.State) -> int | None:
    """A letter that has waited long enough since its last trial; the least tried first."""
    now = timezone.now()
    rested = Q(created_at__lte=now - timedelta(seconds=LONGEST_TRIAL_PAUSE))
    for trials in range(GROWING_PAUSES):
        rested |= Q(rule_trials=trials, created_at__lte=now - _trial_pause(state, trials))
    least_tried_first = letters.filter(rested).order_by("rule_trials", "pk")
    return least_tried_first.values_list("pk", flat=True).first()
