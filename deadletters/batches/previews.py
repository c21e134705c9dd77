"""Chooses a batch's letters, and freezes them with their plans."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from deadletters import queue_messages, stopped_runs
from deadletters.actions import Planned
from deadletters.batches import planning, settling
from deadletters.batches.totals import Totals
from deadletters.blockers import Blocker, Code
from deadletters.filters import LetterFilter
from deadletters.kinds import StoppedRun
from deadletters.models import (
    Batch,
    BatchAction,
    BatchItem,
    BatchStatus,
    Cause,
    ItemState,
    Letter,
    LetterStatus,
)
from deadletters.plans import Options, Plan, Treatment
from deadletters.spending.estimates import Estimator
from evidence import bulk
from evidence.access import Actor
from evidence.errors import Invalid
from evidence.masking import safe_text
from evidence.values import MAX_ID

MAX_LETTERS = 50_000
DEFAULT_RATE = 250.0
PREVIEW_LASTS = timedelta(days=1)
LOADED_AT_ONCE = 500

Judged = tuple[Planned, Blocker | None]  # a letter's plan, and why a batch would hold it back


def by_ids(ids: list[int]) -> tuple[QuerySet[Letter], str]:
    """These letters, and that choice in words."""
    possible = [pk for pk in ids if 0 < pk <= MAX_ID]
    return Letter.objects.filter(pk__in=possible), "selected letters"


def by_filter(given: Mapping[str, Any]) -> tuple[QuerySet[Letter], str]:
    """The letters to review that match a filter, and that choice in words."""
    letters = LetterFilter.select({"status": LetterStatus.PENDING_REVIEW, **given})
    named = {name: value for name, value in given.items() if name != "status"}
    if not named:
        return letters, "all letters to review"
    if "cause" in named:
        for cause in Cause.objects.filter(pk__in=letters.values("cause")[:1]):
            named["cause"] = f"{cause.pk} ({cause.title})"
    words = ", ".join(_in_words(name, value) for name, value in named.items())
    return letters, f"letters with {words}"


def _in_words(name: str, value: Any) -> str:
    """One filter, as it reads after "letters with"."""
    if name == "q":
        return f"a match for “{value}”"
    if name in ("doubt", "effects"):
        return name if value == "yes" else f"no {name}"
    return f"{name} {value}"


def preview(
    action: str, letters: QuerySet[Letter], *, actor: Actor, scope: str, options: Options
) -> Batch:
    """Freeze the set and each letter's plan. Nothing happens until the batch is confirmed."""
    actor.require("settle letters")
    if options.from_step or options.edits:
        raise Invalid("options", "from_step and payload are for one letter at a time")
    judged = judge(action, _ids_of(letters), actor=actor, options=options)
    _forget_stale_previews()
    return freeze(action, judged, actor=actor, scope=scope, options=options)


def preview_verdicts(
    letters: QuerySet[Letter], evidence: settling.Evidence, *, actor: Actor, scope: str
) -> Batch:
    """As `preview`, for settling those that are in doubt. The list itself is not kept."""
    actor.require("settle letters")
    letters = in_doubt(letters)
    ids = _ids_of(letters)
    evidence = settling.checked(evidence, letters)
    judged = _judge(ids, partial(settling.plan_from, evidence=evidence), actor)
    _forget_stale_previews()
    scope += f", by a list from {evidence.provider or 'the provider'}"
    return freeze(BatchAction.RESOLVE, judged, actor=actor, scope=scope, options=Options())


def in_doubt(letters: QuerySet[Letter]) -> QuerySet[Letter]:
    """Those of these letters that wait for a verdict."""
    return letters.filter(status=LetterStatus.PENDING_REVIEW, doubt=True)


def _ids_of(letters: QuerySet[Letter]) -> list[int]:
    ids = list(letters.order_by("pk").values_list("pk", flat=True)[: MAX_LETTERS + 1])
    if not ids:
        raise Invalid("letters", "no letter matches")
    if len(ids) > MAX_LETTERS:
        raise Invalid("letters", f"a batch takes at most {MAX_LETTERS:,}; narrow the filter")
    return ids


def _forget_stale_previews() -> None:
    stale = timezone.now() - PREVIEW_LASTS
    Batch.objects.filter(status=BatchStatus.PREVIEW, created_at__lt=stale).delete()


def judge(action: str, ids: list[int], *, actor: Actor, options: Options) -> Iterator[Judged]:
    """Each letter's plan, and why a batch would hold it back, if it would."""
    held = {}
    if action == BatchAction.REPLAY:
        held = queue_messages.held_back(ids)
    plan_for = partial(planning.among_many, action=action, options=options)
    for planned, held_by in _judge(ids, plan_for, actor):
        yield planned, held_by or held.get(planned.plan.letter.pk)


def _judge(
    ids: list[int], plan_for: Callable[[StoppedRun], Plan], actor: Actor
) -> Iterator[Judged]:
    for start in range(0, len(ids), LOADED_AT_ONCE):
        for stopped in stopped_runs.load_for_plans(ids[start : start + LOADED_AT_ONCE]):
            plan = plan_for(stopped)
            yield Planned(stopped, plan), _held_back_by(plan, actor)


@transaction.atomic
def freeze(
    action: str,
    judged: Iterable[Judged],
    *,
    actor: Actor,
    scope: str,
    options: Options,
    single: bool = False,
) -> Batch:
    """Store a batch of these plans, as a preview."""
    totals = Totals()
    estimator = Estimator()
    items = []
    work = set()
    for planned, held_by in judged:
        totals.add(planned, held_by)
        work.add((planned.stopped.run.workflow, planned.stopped.run.source))
        if not held_by:
            estimator.add(*planned)
        items.append(_item(planned.plan, held_by))
    if estimate := estimator.estimate():
        totals.model_spend = estimate.as_json()
    stored_options = options.model_dump(mode="json", exclude={"payload"})
    stored_options["payload"] = options.payload  # which is JSON already, and must stay exact
    batch = Batch.objects.create(
        action=action,
        scope=safe_text(scope, 500),
        single=single,
        options=stored_options,
        totals=totals.as_json(),
        work=[{"workflow": workflow, "source": source} for workflow, source in sorted(work)],
        rate=DEFAULT_RATE,
        owner=actor.name,
        owner_user_id=actor.user_id,
    )
    for item in items:
        item.batch_id = batch.pk
    bulk.insert(items)
    return batch


def _item(plan: Plan, held_by: Blocker | None) -> BatchItem:
    item = bulk.new(
        BatchItem, letter_id=plan.letter.pk, plan_hash=plan.hash, state=ItemState.WAITING
    )
    if plan.verdicts:
        item.verdicts = [verdict._asdict() for verdict in plan.verdicts]
    if held_by:
        item.state = ItemState.HELD
        item.blocker = held_by.as_json()
    return item


def _held_back_by(plan: Plan, actor: Actor) -> Blocker | None:
    letter = plan.letter
    if not letter.pending:
        return plan.blocker
    if letter.claimant not in ("", actor.name):
        return Blocker(Code.CLAIMED, {"claimant": letter.claimant})
    if plan.blocker and plan.blocker.code == Code.LISTED_AS:  # counted by the status
        return plan.blocker
    if plan.blocker:
        return Blocker(plan.blocker.code)  # without this letter's facts, to be counted with others
    if not plan.repeats:
        return None
    if letter.trace_known or plan.treated(Treatment.REPEATS):
        return Blocker(Code.WOULD_REPEAT)
    if plan.options.may_repeat:
        return None
    return Blocker(Code.UNTRACED)
