"""Carries out batches in growing waves that wait for real outcomes.

All progress is in the database, one transaction at a time, so any worker can go on from any point.
"""

import time
from datetime import timedelta
from typing import Any

from django.db.models import Count, F, Q
from django.utils import timezone

from deadletters import actions, audit, batches, cases, plans
from deadletters.models import (
    Batch,
    BatchAction,
    BatchItem,
    BatchStatus,
    ItemState,
    Letter,
    LetterStatus,
)
from evidence.access import nixie
from evidence.errors import Conflict, Refusal
from evidence.models import RunStatus

GROWTH = 5
LARGEST_WAVE = 1000
IN_PROGRESS = 200  # at most, so that a fresh run never queues behind a whole wave
CHUNK = 50  # letters to a transaction
SLICE = 2.9  # seconds; the scheduler starts the next slice
_NO_REPORT_DUE = Q(letter__run__status=RunStatus.HANDED_BACK, letter__run__report_due_at=None)


def advance() -> None:
    until = time.monotonic() + SLICE
    while time.monotonic() < until:
        if not (some := active()):
            return
        if not sum(turn(batch_id) for batch_id in some):
            time.sleep(0.1)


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
        _collect(batch)
        if batch.status != BatchStatus.RUNNING:
            return 0
        waiting = batch.items.filter(state=ItemState.WAITING).order_by("pk")
        more, in_progress = waiting.exists(), batch.items.filter(state=ItemState.STARTED).count()
        items = list(waiting[: _room(batch, in_progress)]) if more else []
        _take_up(batch, items)
        if not more and not in_progress:
            batch.status, batch.ended_at = BatchStatus.DONE, timezone.now()
            counts: dict[str, Any] = batches.progress(batch)
            audit.record(nixie(str(batch)), "batch.done", target=batch, **counts)
        batch.save(
            update_fields=["status", "wave", "wave_size", "next_at", "halt_reason", "ended_at"]
        )
        return len(items)


def tolerated(wave_size: int) -> int:
    """How many letters of a wave may fail without halting the batch."""
    return min(wave_size // 50, 10)


def _collect(batch: Batch) -> None:
    started = batch.items.filter(state=ItemState.STARTED)
    if batch.action == BatchAction.REPLAY:
        failed, doubt = (
            Q(letter__next__isnull=False),
            Q(letter__next__reason="unknown_outcome") | Q(letter__next__doubt=True),
        )
        # An open run has done its part when it is idle again, waiting for its agent.
        idle = Q(letter__run__status=RunStatus.RUNNING, letter__run__waiting_since=None)
        done = Q(letter__run__status=RunStatus.SUCCEEDED) | idle | _NO_REPORT_DUE
    else:
        done, doubt = Q(letter__status=LetterStatus.COMPENSATED), Q(letter__doubt=True)
        failed = ~done & ~Q(letter__status=LetterStatus.COMPENSATING)
    ended: dict[ItemState, list[int]] = {}
    marked = started.filter(failed | done).annotate(has_failed=failed, in_doubt=doubt)
    for pk, has_failed, in_doubt, status in marked.values_list(
        "pk", "has_failed", "in_doubt", "letter__run__status"
    ):
        bad = ItemState.DOUBT if in_doubt else ItemState.FAILED
        good = ItemState.HANDED_BACK if status == RunStatus.HANDED_BACK else ItemState.SUCCEEDED
        ended.setdefault(bad if has_failed else good, []).append(pk)
    for state, ids in ended.items():
        BatchItem.objects.filter(pk__in=ids).update(state=state)


def _room(batch: Batch, in_progress: int) -> int:
    """How many letters may start now. Halts the batch, or begins its next wave, on the way."""
    now = timezone.now()
    batch.next_at = max(batch.next_at, now - timedelta(seconds=0.5))
    by_rate = (
        int((now - batch.next_at).total_seconds() * batch.rate) + 1 if batch.next_at <= now else 0
    )
    if batch.action == BatchAction.DISCARD:
        return min(by_rate, CHUNK)
    wave = batch.items.filter(wave=batch.wave).aggregate(
        size=Count("pk"),
        failed=Count("pk", filter=Q(state=ItemState.FAILED)),
        doubt=Count("pk", filter=Q(state=ItemState.DOUBT)),
    )
    if wave["doubt"] or wave["failed"] > tolerated(batch.wave_size):
        _halt(batch, wave)
        return 0
    left = batch.wave_size - wave["size"]
    if left <= 0 and not in_progress:
        batch.wave += 1
        batch.wave_size = left = min(batch.wave_size * GROWTH, LARGEST_WAVE)
    return max(0, min(left, by_rate, CHUNK, IN_PROGRESS - in_progress))


def _halt(batch: Batch, wave: dict[str, int]) -> None:
    count, what = (
        (wave["doubt"], "ended in doubt") if wave["doubt"] else (wave["failed"], "failed again")
    )
    batch.status = BatchStatus.HALTED
    batch.halt_reason = f"In wave {batch.wave}, {count} of {wave['size']} {what}."
    audit.record(nixie(str(batch)), "batch.halt", target=batch, reason=batch.halt_reason)


def _take_up(batch: Batch, items: list[BatchItem]) -> None:
    if not items:
        return
    actor, options, begun = batch.actor(), batches.options_of(batch), {}
    found = {case.letter.pk: case for case in cases.load([i.letter_id for i in items], lock=True)}
    for item in items:
        case = found[item.letter_id]
        try:
            if case.letter.held_by not in ("", actor.name, batch.approved_by):
                raise Conflict(f"{case.letter.held_by} has claimed this letter.")
            plan = plans.plan(batch.action, case, options)
            actions.check(
                plan,
                actor=actor,
                reason=batch.reason,
                plan_hash=item.plan_hash,
                approved_by=batch.approved_by,
            )
        except Refusal as refusal:
            item.state, item.note = ItemState.SKIPPED, str(refusal)
            item.save(update_fields=["state", "note"])
            batches.record_skip(batch, actor, item.letter_id, case.run.run_id, item.note)
        else:
            begun[item.pk] = plan
    if begun:
        checked = list(begun.values())
        actions.perform(checked, actor=actor, reason=batch.reason, approved_by=batch.approved_by)
    if batch.rule_id:
        Letter.objects.filter(batch_items__in=begun).update(rule_replays=F("rule_replays") + 1)
    state = ItemState.SUCCEEDED if batch.action == BatchAction.DISCARD else ItemState.STARTED
    BatchItem.objects.filter(pk__in=begun).update(state=state, wave=batch.wave)
    batch.next_at += timedelta(seconds=len(begun) / batch.rate)
