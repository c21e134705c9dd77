"""A batch as operators see it: preview, confirm, approve, pause, resume and stop."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, QuerySet
from django.utils import timezone

from deadletters import actions, audit, cases, edits, plans
from deadletters.filters import LetterFilter
from deadletters.models import (
    Batch,
    BatchAction,
    BatchItem,
    BatchStatus,
    Cause,
    ItemState,
    Letter,
    LetterStatus,
    Rule,
)
from deadletters.plans import Mark, Options, Plan
from evidence import bulk
from evidence.access import Actor
from evidence.errors import Conflict, Forbidden, Invalid, NotFound
from evidence.masking import safe_text

MAX_LETTERS = 50_000
DEFAULT_RATE = 250.0
MAX_RATE = 1000.0
UNTRACED = "as the trace is not known"
PREVIEW_LASTS = timedelta(days=1)
UNENDED = (
    BatchStatus.AWAITING_APPROVAL,
    BatchStatus.RUNNING,
    BatchStatus.PAUSED,
    BatchStatus.HALTED,
)


@dataclass
class Totals:
    """The consequences of a batch, added up over its plans."""

    letters: int = 0  # that it will act on
    calls: Counter[str] = field(default_factory=Counter)  # by tool, of the steps that are known
    reused: int = 0
    repeats: int = 0
    open_ended: int = 0  # runs whose code may ask for further steps
    left_standing: Counter[str] = field(default_factory=Counter)  # by tool
    left_in_doubt: int = 0
    held: Counter[str] = field(default_factory=Counter)  # by the reason
    sensitive: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {name: dict(v) if isinstance(v, Counter) else v for name, v in vars(self).items()}

    def add(self, plan: Plan, held: str) -> None:
        if held:
            self.held[held] += 1
            return
        self.letters += 1
        self.calls.update(line.tool for line in plan.lines if line.tool)
        self.reused += sum(line.step.had_effect for line in plan.marked(Mark.REUSED))
        self.repeats += len(plan.repeats)
        self.sensitive = sorted({*self.sensitive, *plan.sensitive})
        self.left_standing.update(line.step.tool for line in plan.marked(Mark.STANDS))
        if plan.action == BatchAction.REPLAY:
            self.open_ended += plan.case.run.coded
        elif plan.action == BatchAction.DISCARD:
            self.left_standing.update(step.tool or step.step_id for step in plan.case.standing)
            self.left_in_doubt += plan.case.in_doubt is not None


def act(
    action: str,
    letter_id: int,
    *,
    actor: Actor,
    reason: str,
    options: Options | None = None,
    plan_hash: str | None = None,
    version: int | None = None,
) -> Batch | None:
    """Act on one letter now or, where that needs a second operator, return the request."""
    actor.require("settle letters")
    with cases.locked(letter_id, version) as case:
        options = edits.checked(case, options or Options())
        plan = plans.plan(action, case, options)
        try:
            actions.carry_out(plan, actor=actor, reason=reason, plan_hash=plan_hash)
        except actions.NeedsApproval:
            asked = case.letter.batch_items.filter(plan_hash=plan.hash, state=ItemState.WAITING)
            if same := asked.filter(batch__status=BatchStatus.AWAITING_APPROVAL).first():
                raise Conflict(f"{same.batch.owner} has asked for this in {same.batch}.") from None
            batch = freeze(actor, action, options, str(case.letter), [(plan, "")])
            return confirm(batch.pk, actor=actor, reason=reason)
    return None


def selection(ids: list[int] | None, given: Mapping[str, Any]) -> tuple[QuerySet[Letter], str]:
    """Letters by id or, without ids, those to review that match a filter; and that in words."""
    if ids is not None:
        known = [pk for pk in ids if 0 < pk < 2**63]
        return Letter.objects.filter(pk__in=known), "selected letters"
    letters = LetterFilter.select({"status": LetterStatus.PENDING_REVIEW, **given})
    if (
        cause := given.get("cause")
        and Cause.objects.filter(pk__in=letters.values("cause")[:1]).first()
    ):
        given = {**given, "cause": f"{cause.pk} ({cause.title})"}
    words = ", ".join(
        f"{name} {value}" for name, value in given.items() if value and name != "status"
    )
    return letters, f"letters with {words}" if words else "all letters to review"


def preview(
    action: str, letters: QuerySet[Letter], *, actor: Actor, scope: str, options: Options
) -> Batch:
    """Freeze the set and each letter's plan. Nothing happens until `confirm`."""
    actor.require("settle letters")
    if options.from_step or options.payload is not None:
        raise Invalid("options", "from_step and payload are for one letter at a time")
    ids = list(letters.order_by("pk").values_list("pk", flat=True)[: MAX_LETTERS + 1])
    if not ids:
        raise Invalid("letters", "no letter matches")
    if len(ids) > MAX_LETTERS:
        raise Invalid("letters", f"a batch takes at most {MAX_LETTERS:,}; narrow the filter")
    stale = timezone.now() - PREVIEW_LASTS
    Batch.objects.filter(status=BatchStatus.PREVIEW, created_at__lt=stale).delete()
    return freeze(actor, action, options, scope, planned(action, ids, actor, options))


def planned(
    action: str, ids: list[int], actor: Actor, options: Options
) -> Iterator[tuple[Plan, str]]:
    """Each letter's plan, and why a batch would hold it back, if it would."""
    for at in range(0, len(ids), 2000):
        for case in cases.load(ids[at : at + 2000]):
            plan = plans.plan(action, case, options)
            yield plan, _held(plan, actor)


def confirm(batch_id: int, *, actor: Actor, reason: str, rate: float | None = None) -> Batch:
    with _locked(batch_id, actor, BatchStatus.PREVIEW) as batch:
        if (actor.name, actor.user_id) != (batch.owner, batch.owner_user_id):
            raise Forbidden(f"This preview is {batch.owner}'s. Make your own.")
        if not batch.totals["letters"]:
            raise Conflict("Every letter in this batch is held back.")
        if rate is not None and not 0.01 <= rate <= MAX_RATE:
            raise Invalid("rate", f"must be from 0.01 to {MAX_RATE:,.0f} letters a second")
        batch.reason, batch.rate = audit.checked_reason(reason), rate or batch.rate
        if why := approval_needed(batch):
            _require_person(actor)
            batch.status = BatchStatus.AWAITING_APPROVAL
            _record(batch, actor, "request", batch.reason, needs_approval_because=why)
        else:
            _start(batch, actor, "start", batch.reason)
    return batch


def approve(batch_id: int, *, actor: Actor, reason: str) -> Batch:
    with _locked(batch_id, actor, BatchStatus.AWAITING_APPROVAL) as batch:
        if bar := cannot_approve(batch, actor):
            raise Forbidden(bar)
        reason = audit.checked_reason(reason)
        if (plan := only_plan(batch)) and plan.hash != batch.items.get().plan_hash:
            raise plan.case.conflict("The plan has changed, and must be asked for again.")
        batch.approved_by = actor.name
        _start(batch, actor, "approve", reason)
    return batch


def pause(batch_id: int, *, actor: Actor, reason: str) -> Batch:
    with _locked(batch_id, actor, BatchStatus.RUNNING) as batch:
        batch.status = BatchStatus.PAUSED
        _record(batch, actor, "pause", audit.checked_reason(reason))
    return batch


def resume(batch_id: int, *, actor: Actor, reason: str) -> Batch:
    """Go on, with a wave of one again: the world may have changed meanwhile."""
    with _locked(batch_id, actor, BatchStatus.PAUSED, BatchStatus.HALTED) as batch:
        batch.status, batch.halt_reason = BatchStatus.RUNNING, ""
        batch.wave, batch.wave_size = batch.wave + 1, 1
        _record(batch, actor, "resume", audit.checked_reason(reason))
    return batch


def stop(batch_id: int, *, actor: Actor, reason: str) -> Batch:
    """End a batch, or decline a request. Letters not yet started stay as they are."""
    with _locked(batch_id, actor, *UNENDED) as batch:
        reason = audit.checked_reason(reason)
        _record(batch, actor, "stop", reason)
        left = batch.items.filter(state=ItemState.WAITING)
        _record_left(batch, actor, left, reason)
        left.update(state=ItemState.STOPPED)
        batch.status, batch.ended_at = BatchStatus.STOPPED, timezone.now()
        # Its rule would only start the same letters again.
        rule = Rule(pk=batch.rule_id)
        its_rule = Rule.objects.filter(pk=rule.pk, enabled=True)
        if actor.via != str(rule) and its_rule.update(enabled=False):
            audit.record(actor, "rule.off", target=rule, reason=reason, stopped=str(batch))
    return batch


CONTROLS = {"approve": approve, "pause": pause, "resume": resume, "stop": stop}


def find(batch_id: int, *, lock: bool = False) -> Batch:
    found = Batch.objects.filter(pk=batch_id)
    if batch := (found.select_for_update(no_key=True) if lock else found).first():
        return batch
    raise NotFound(f"There is no batch {batch_id}.")


def progress(batch: Batch) -> dict[str, int]:
    counts = dict(batch.items.values_list("state").annotate(Count("pk")))
    return {state: counts.get(state, 0) for state in ItemState.values}


def only_plan(batch: Batch) -> Plan | None:
    """For a batch of one letter, that letter's plan as it is now."""
    ids = list(batch.items.values_list("letter", flat=True)[:2])
    try:
        return (
            plans.plan(batch.action, cases.get(ids[0]), options_of(batch))
            if len(ids) == 1
            else None
        )
    except Invalid:  # the step that it was to start from is gone
        return plans.discard_plan(cases.get(ids[0]))


def options_of(batch: Batch) -> Options:
    return Options(**batch.options)


def approval_needed(batch: Batch) -> str:
    return plans.needs_approval(**{k: batch.totals[k] for k in ("repeats", "sensitive", "letters")})


def cannot_approve(batch: Batch, actor: Actor) -> str:
    if actor.user_id is None:
        return _NO_PERSON
    own = actor.user_id == batch.owner_user_id or actor.name == batch.owner
    return "Nobody approves their own request." if own else ""


_NO_PERSON = "This needs approval, and a token without a user cannot take part in approvals."


def _require_person(actor: Actor) -> None:
    if actor.user_id is None:
        raise Forbidden(_NO_PERSON)


def _held(plan: Plan, actor: Actor) -> str:
    """Why a batch leaves this letter alone, in words that follow "held back"."""
    letter = plan.case.letter
    if not letter.pending:
        return f"already {letter.status}"
    if letter.held_by not in ("", actor.name):
        return f"claimed by {letter.held_by}"
    if plan.blocked:
        other = "partly undone" if plan.action == BatchAction.REPLAY else "with nothing to undo"
        known = (short for bar, short in plans.IN_SHORT.items() if plan.blocked.startswith(bar))
        return next(known, other)
    if not letter.trace_known and all(line.mark == Mark.MAY_REPEAT for line in plan.repeats):
        return UNTRACED if plan.repeats and not plan.options.may_repeat else ""
    return "as an effect would repeat" if plan.repeats else ""


@transaction.atomic
def freeze(
    actor: Actor, action: str, options: Options, scope: str, planned: Iterable[tuple[Plan, str]]
) -> Batch:
    totals, items = Totals(), []
    for plan, held in planned:
        totals.add(plan, held)
        state = ItemState.HELD if held else ItemState.WAITING
        items.append(
            BatchItem(letter_id=plan.case.letter.pk, plan_hash=plan.hash, state=state, note=held)
        )
    batch = Batch.objects.create(
        action=action,
        scope=safe_text(scope, 500),
        options=options.model_dump(mode="json", exclude={"payload"}) | {"payload": options.payload},
        totals=totals.as_json(),
        rate=DEFAULT_RATE,
        owner=actor.name,
        owner_user_id=actor.user_id,
    )
    for item in items:
        item.batch = batch
    bulk.insert(items)
    return batch


@contextmanager
def _locked(batch_id: int, actor: Actor, *statuses: BatchStatus) -> Iterator[Batch]:
    actor.require("settle letters")
    with audit.together():
        batch = find(batch_id, lock=True)
        if batch.status not in statuses:
            raise Conflict(f"This batch is {batch.get_status_display().lower()}.")
        yield batch
        batch.save()


def _start(batch: Batch, actor: Actor, action: str, reason: str) -> None:
    batch.status = BatchStatus.RUNNING
    batch.started_at = batch.next_at = timezone.now()
    _record(batch, actor, action, reason, rate=batch.rate)
    _record_left(batch, batch.actor(), batch.items.filter(state=ItemState.HELD))


def _record_left(batch: Batch, actor: Actor, items: QuerySet[BatchItem], reason: str = "") -> None:
    for letter, run_id, note in items.values_list("letter", "letter__run__run_id", "note"):
        record_skip(batch, actor, letter, run_id, reason or f"Held back {note}.")


def record_skip(batch: Batch, actor: Actor, letter_id: int, run_id: str, why: str) -> None:
    target = Letter(pk=letter_id)
    audit.record(actor, "letter.skip", target=target, run_id=run_id, reason=why, batch=batch.pk)


def _record(batch: Batch, actor: Actor, action: str, reason: str, **facts: Any) -> None:
    facts |= {"does": batch.action, "letters": batch.totals["letters"]}
    audit.record(actor, f"batch.{action}", target=batch, reason=reason, **facts)
