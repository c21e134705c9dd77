"""Carries out batches in growing waves that wait for real outcomes.

All progress is in the database, one transaction at a time, so any worker can go on from any point.
"""

import time
from collections import defaultdict
from datetime import timedelta
from typing import Any

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from deadletters import actions, audit, queue_messages, stopped_runs
from deadletters.actions import Planned
from deadletters.batches import controls, planning, retries, settling, transitions, watching
from deadletters.blockers import Blocker, Code
from deadletters.kinds import StoppedRun
from deadletters.models import (
    Batch,
    BatchAction,
    BatchItem,
    BatchStatus,
    Ending,
    ItemState,
    Letter,
    LetterStatus,
)
from deadletters.plans import Options
from deadletters.wording import Blocked
from evidence.access import nixie
from evidence.errors import Refusal
from evidence.models import RunStatus, Step, StopReason

GROWTH = 5
LARGEST_WAVE = 1000
IN_PROGRESS = 200  # at most, so that a fresh run never queues behind a whole wave
CHUNK = 100  # letters to a transaction
PAUSE = 0.1  # seconds for room to gather, as a turn costs nearly as much for a few letters
SLICE = 2.75  # seconds; with its last turn and pause, it ends before the scheduler starts the next
CATCH_UP = timedelta(seconds=0.5)  # how much unused rate may be spent at once

_WENT_ON = (ItemState.SUCCEEDED, ItemState.HANDED_BACK, ItemState.RUN_WAITS)
# Such a run may wait for days, so no wave waits for its end.
_RUN_WAITS = Exists(Step.objects.filter(run=OuterRef("letter__run"), waiting=True))
_PROGRESS_FIELDS = ["status", "ending", "wave", "wave_size", "next_at", "halt_reason", "ended_at"]


def advance() -> None:
    """Give the active batches their turns, for one slice of time."""
    retries.bring_forward()
    until = time.monotonic() + SLICE
    while time.monotonic() < until:
        batch_ids = active()
        if not batch_ids:
            return
        taken_up = sum(turn(batch_id) for batch_id in batch_ids)
        if taken_up < CHUNK:
            time.sleep(PAUSE)


def active() -> list[int]:
    """The batches that run, or still have outcomes to collect."""
    running = Batch.objects.filter(status=BatchStatus.RUNNING).values_list("pk", flat=True)
    started = BatchItem.objects.filter(state=ItemState.STARTED).values_list("batch", flat=True)
    return list(running.union(started))


def turn(batch_id: int) -> int:
    """Collect outcomes, then start what may start. Returns how many letters it took up."""
    with audit.together():
        locked = Batch.objects.select_for_update(skip_locked=True, no_key=True)
        batch = locked.filter(pk=batch_id).first()
        if batch is None:
            return 0
        _collect_outcomes(batch)
        _collect_late_failures(batch)
        if batch.status != BatchStatus.RUNNING:
            return 0
        waiting = batch.items.filter(state=ItemState.WAITING).order_by("pk")
        in_progress = batch.items.filter(state=ItemState.STARTED).count()
        items = []
        if waiting.exists():
            items = _next_items(batch, waiting, _room(batch, in_progress))
            _take_up(batch, items)
        elif not in_progress:
            _finish(batch)
        batch.save(update_fields=_PROGRESS_FIELDS)
        return len(items)


def tolerated(wave_size: int) -> int:
    """How many letters of a wave may fail without halting the batch."""
    return min(wave_size // 50, 10)


def _collect_outcomes(batch: Batch) -> None:
    if batch.action == BatchAction.COMPENSATE:
        done, failed, doubt = _outcomes_of_a_compensation()
    else:
        done, failed, doubt = _outcomes_of_a_replay()
    ended = batch.items.filter(failed | done, state=ItemState.STARTED)
    judged = ended.annotate(
        has_failed=failed, in_doubt=doubt, waits=_RUN_WAITS, run_status=F("letter__run__status")
    )
    by_state = defaultdict(list)
    for item in judged.values("pk", "has_failed", "in_doubt", "waits", "run_status"):
        by_state[_state_of(item)].append(item["pk"])
    for state, item_ids in by_state.items():
        BatchItem.objects.filter(pk__in=item_ids).update(state=state)


def _collect_late_failures(batch: Batch) -> None:
    """What was handed back may fail again after its wave has ended, and that halts the rest too."""
    late = batch.items.filter(state=ItemState.HANDED_BACK, letter__next__isnull=False)
    wave_of = dict(late.values_list("pk", "wave"))
    BatchItem.objects.filter(pk__in=wave_of).update(state=ItemState.FAILED)
    for number in sorted(set(wave_of.values())):
        wave = batch.items.filter(wave=number)
        size = wave.count()
        failed = wave.filter(state=ItemState.FAILED).count()
        has_more = batch.items.filter(state=ItemState.WAITING).exists()
        if batch.status == BatchStatus.RUNNING and has_more and failed > tolerated(size):
            _halt(batch, f"{failed} of {size} failed again", wave=number)
            batch.save(update_fields=_PROGRESS_FIELDS)


def _next_items(batch: Batch, waiting: QuerySet[BatchItem], room: int) -> list[BatchItem]:
    if room and batch.action == BatchAction.REPLAY:
        waiting = queue_messages.whose_turn_it_is(waiting)
    return list(waiting[:room])


def _outcomes_of_a_replay() -> tuple[Q, Q, Q]:
    """Which items are done, have failed, and have failed in doubt."""
    succeeded = Q(letter__run__status=RunStatus.SUCCEEDED)
    # An open run has done its part when it is idle again, waiting for its agent.
    idle = Q(letter__run__status=RunStatus.RUNNING, letter__run__waiting_since=None)
    # A guarded one has not, while its agent holds it or has yet to take it up.
    unwanted = Q(letter__run__wanted_since=None, letter__run__held_until=None)
    idle &= Q(letter__run__guarded=False) | unwanted
    owes_no_report = Q(letter__run__status=RunStatus.HANDED_BACK, letter__run__report_due_at=None)
    owes_no_report &= ~watching.watched()
    failed = Q(letter__next__isnull=False)
    doubt = Q(letter__next__reason=StopReason.UNKNOWN_OUTCOME) | Q(letter__next__doubt=True)
    return succeeded | idle | owes_no_report | Q(_RUN_WAITS), failed, doubt


def _outcomes_of_a_compensation() -> tuple[Q, Q, Q]:
    """Which items are done, have failed, and have failed in doubt."""
    done = Q(letter__status=LetterStatus.COMPENSATED)
    failed = ~done & ~Q(letter__status=LetterStatus.COMPENSATING)
    return done, failed, Q(letter__doubt=True)


def _state_of(item: Any) -> ItemState:
    if item["has_failed"] and item["in_doubt"]:
        return ItemState.DOUBT
    if item["has_failed"]:
        return ItemState.FAILED
    if item["run_status"] == RunStatus.HANDED_BACK:
        return ItemState.HANDED_BACK
    if item["waits"]:
        return ItemState.RUN_WAITS
    return ItemState.SUCCEEDED


def _room(batch: Batch, in_progress: int) -> int:
    """How many letters may start now. Halts the batch, or begins its next wave, on the way."""
    by_rate = _room_under_the_rate(batch)
    if batch.action == BatchAction.DISCARD:
        return min(by_rate, CHUNK)
    wave = batch.items.filter(wave=batch.wave).aggregate(
        size=Count("pk"),
        failed=Count("pk", filter=Q(state=ItemState.FAILED)),
        doubt=Count("pk", filter=Q(state=ItemState.DOUBT)),
    )
    if wave["doubt"]:
        _halt(batch, f"{wave['doubt']} of {wave['size']} ended in doubt")
        return 0
    if wave["failed"] > tolerated(batch.wave_size):
        _halt(batch, f"{wave['failed']} of {wave['size']} failed again")
        return 0
    left_in_wave = batch.wave_size - wave["size"]
    if left_in_wave <= 0 and not in_progress:
        batch.wave += 1
        batch.wave_size = min(batch.wave_size * GROWTH, LARGEST_WAVE)
        left_in_wave = batch.wave_size
    at_work = in_progress - watching.items_of(batch).count()
    return max(0, min(left_in_wave, by_rate, CHUNK, IN_PROGRESS - at_work))


def _room_under_the_rate(batch: Batch) -> int:
    now = timezone.now()
    batch.next_at = max(batch.next_at, now - CATCH_UP)
    if batch.next_at > now:
        return 0
    return int((now - batch.next_at).total_seconds() * batch.rate) + 1


def _halt(batch: Batch, what_happened: str, *, wave: int = 0) -> None:
    transitions.halt(batch, reason=f"In wave {wave or batch.wave}, {what_happened}.")
    target = batch.audit_target
    audit.record(nixie(target), "batch.halt", target=target, reason=batch.halt_reason)


def _finish(batch: Batch) -> None:
    transitions.finish(batch)
    counts: dict[str, Any] = controls.progress(batch)
    if counts[ItemState.DOUBT]:
        batch.ending = Ending.DOUBT
    elif counts[ItemState.FAILED]:
        batch.ending = Ending.FAILURES
    elif not any(counts[state] for state in _WENT_ON):
        batch.ending = Ending.ALL_SKIPPED
    audit.record(nixie(batch.audit_target), "batch.done", target=batch.audit_target, **counts)


def _take_up(batch: Batch, items: list[BatchItem]) -> None:
    if not items:
        return
    options = Options(**batch.options)
    locked = stopped_runs.load([item.letter_id for item in items], lock=True)
    by_letter = {stopped.letter.pk: stopped for stopped in locked}
    checked: dict[int, Planned] = {}
    for item in items:
        stopped = by_letter[item.letter_id]
        try:
            planned = _checked(batch, item, stopped, options)
            if batch.action == BatchAction.RESOLVE:  # one by one, as a verdict may yet be refused
                _resolve(batch, item, planned)
            else:
                checked[item.pk] = planned
        except Refusal as refusal:
            _skip(batch, item, stopped, refusal)
    if checked:
        _start(batch, checked)


def _checked(batch: Batch, item: BatchItem, stopped: StoppedRun, options: Options) -> Planned:
    """The letter's plan, if that is still what was previewed and may be carried out."""
    claimant = stopped.letter.claimant
    if claimant not in ("", batch.owner, batch.approved_by):
        raise Blocked(Blocker(Code.CLAIMED, {"claimant": claimant}))
    plan = planning.in_batch(stopped, batch, item, options)
    actions.check(plan, actor=batch.actor(), reason=batch.reason, plan_hash=item.plan_hash)
    if not batch.approved_by and (approval := plan.needs_approval):
        raise Blocked(approval)
    return Planned(stopped, plan)


def _skip(batch: Batch, item: BatchItem, stopped: StoppedRun, refusal: Refusal) -> None:
    item.state = ItemState.SKIPPED
    item.refusal = str(refusal)
    if isinstance(refusal, Blocked):
        item.blocker = refusal.blocker.as_json()
    item.save(update_fields=["state", "refusal", "blocker"])
    controls.record_skip(
        batch, batch.actor(), letter_id=item.letter_id, run_id=stopped.run.run_id, why=item.refusal
    )


def _resolve(batch: Batch, item: BatchItem, planned: Planned) -> None:
    """Only a run that goes on has an outcome to wait for, and so a place in the wave."""
    settling.perform(
        planned, actor=batch.actor(), reason=batch.reason, approved_by=batch.approved_by
    )
    if planned.plan.goes_on:
        item.state = ItemState.STARTED
        item.wave = batch.wave
    else:
        item.state = ItemState.SUCCEEDED
    item.save(update_fields=["state", "wave"])
    batch.next_at += timedelta(seconds=1 / batch.rate)


def _start(batch: Batch, checked: dict[int, Planned]) -> None:
    """Carry out these plans, which are given by their items' ids."""
    actions.perform(
        list(checked.values()),
        actor=batch.actor(),
        reason=batch.reason,
        approved_by=batch.approved_by,
    )
    letters = Letter.objects.filter(batch_items__in=checked)
    if batch.trial:
        letters.update(rule_trials=F("rule_trials") + 1)
    elif batch.rule_id:
        letters.update(rule_replays=F("rule_replays") + 1)
    state = ItemState.STARTED
    if batch.action == BatchAction.DISCARD:  # which has no outcome to wait for
        state = ItemState.SUCCEEDED
    BatchItem.objects.filter(pk__in=checked).update(state=state, wave=batch.wave)
    batch.next_at += timedelta(seconds=len(checked) / batch.rate)
