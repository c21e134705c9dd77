"""Gives each rule its turn, or says what a rule would do."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain

from django.db.models import Count
from django.utils import timezone

from deadletters import audit
from deadletters.batches import controls, previews
from deadletters.batches.totals import Totals
from deadletters.blockers import Blocker, Code
from deadletters.causes import OUTAGE
from deadletters.models import UNENDED, Batch, BatchStatus, Condition, ItemState, Rule
from deadletters.plans import Options
from deadletters.rules import matching
from evidence import teams


@dataclass(frozen=True)
class Forecast:
    """What a rule would do, for a person to see before they switch it on."""

    totals: Totals  # of what it would do now
    trial: bool
    waiting: int  # for its condition
    last_week: Counter[str]  # the letters that matched, by their status now


def forecast(rule: Rule) -> Forecast:
    """Changes nothing."""
    with teams.on_behalf_of(rule.teams):
        return _forecast(rule)


def _forecast(rule: Rule) -> Forecast:
    totals = Totals()
    due = matching.due(rule)
    for planned, held_by in _judged(rule, due):
        totals.add(planned, held_by)
    counts = dict(matching.judged(rule).values_list("held_by").annotate(Count("pk")))
    free = counts.pop("", 0)
    for code, count in counts.items():
        totals.held[Blocker(Code(code))] += count
    recent = matching.matching(rule).filter(arrived_at__gt=timezone.now() - timedelta(days=7))
    last_week = Counter(dict(recent.values_list("status").annotate(Count("pk"))))
    return Forecast(totals, due.trial, max(free - len(due.letter_ids), 0), last_week)


def apply() -> None:
    """Give each rule that is on its turn."""
    for rule_id in Rule.objects.filter(enabled=True).values_list("pk", flat=True):
        with audit.together():
            _take_turn(rule_id)


def _take_turn(rule_id: int) -> None:
    """A rule has one batch at a time."""
    unended = Batch.objects.filter(status__in=UNENDED, rule_id=rule_id)
    # The batch is locked before the rule, as it is when a person stops it.
    halted = unended.filter(status=BatchStatus.HALTED).select_for_update(no_key=True).first()
    rule = Rule.objects.select_for_update(skip_locked=True).filter(pk=rule_id, enabled=True).first()
    if rule is None:
        return
    if halted and _went_down_again(rule, halted):
        why = "The provider is failing again, so the rule waits for it."
        controls.stop(halted.pk, actor=rule.actor(), reason=why)
    elif not unended.exists():
        with teams.on_behalf_of(rule.teams):
            _start_batch(rule)


def _judged(rule: Rule, due: matching.Due) -> Iterator[previews.Judged]:
    return previews.judge(rule.action, due.letter_ids, actor=rule.actor(), options=Options())


def _start_batch(rule: Rule) -> None:
    due = matching.due(rule)
    free = ((planned, held_by) for planned, held_by in _judged(rule, due) if held_by is None)
    first = next(free, None)
    if first is None:
        return
    if due.trial:
        scope = "one letter, to test its provider"
        why = "Nothing else tests the provider."
    else:
        scope = f"letters that match {rule}"
        why = f"{rule.get_condition_display()}."
    batch = previews.freeze(
        rule.action, chain([first], free), actor=rule.actor(), scope=scope, options=Options()
    )
    Batch.objects.filter(pk=batch.pk).update(rule_id=rule.pk, trial=due.trial)
    controls.confirm(batch.pk, actor=rule.actor(), reason=why)


def _went_down_again(rule: Rule, batch: Batch) -> bool:
    """Whether an outage is all that halted the batch. Anything else needs a person."""
    failed = batch.items.filter(wave=batch.wave, state__in=[ItemState.FAILED, ItemState.DOUBT])
    for_other_reasons = failed.exclude(letter__next__reason__in=OUTAGE)
    only_an_outage = failed.exists() and not for_other_reasons.exists()
    return rule.condition == Condition.RECOVERED and only_an_outage
