"""What an erasure changes in the audit log, whose entries know a run only by its id."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dashboard.erasure import columns, scanning
from dashboard.erasure.rewriting import Rewriter, Whose
from deadletters import audit
from deadletters.models import AuditEntry, Batch, BatchItem
from evidence.models import Run
from evidence.values import ERASED

_NUMBERED = re.compile(r"(letter|cause|batch|approval|evidence|rule|schedule|report) \d+")


def about(runs: dict[int, Whose]) -> set[int]:
    """The ids of the entries on these runs, and on the batches that held only the person's."""
    ids: set[int] = set()
    for chunk in scanning.in_chunks(runs):
        run_ids = Run.objects.filter(pk__in=chunk).values("run_id")
        ids.update(AuditEntry.objects.filter(run_id__in=run_ids).values_list("pk", flat=True))
    on_batches = AuditEntry.objects.filter(target__in=_batch_targets(runs))
    return ids | set(on_batches.values_list("pk", flat=True))


def batches_with(runs: dict[int, Whose]) -> dict[int, bool]:
    """The batches that held a letter of the person's, and whether each held nobody else's."""
    theirs = {pk for pk, whose in runs.items() if whose == Whose.THEIRS}
    batches: set[int] = set()
    for chunk in scanning.in_chunks(theirs):
        items = BatchItem.objects.filter(letter__run__in=chunk)
        batches.update(items.values_list("batch", flat=True).distinct())
    return {pk: _runs_in(pk) <= theirs for pk in batches}


def changes(
    ids: Iterable[int], rewriter: Rewriter, runs: dict[int, Whose]
) -> Iterator[tuple[AuditEntry, dict[str, Any]]]:
    """Each of these entries with its new text. Ask before the runs get their new ids."""
    their_batches = _batch_targets(runs)
    for chunk in scanning.in_chunks(ids):
        entries = list(AuditEntry.objects.filter(pk__in=chunk).exclude(action=audit.REDACT))
        known = Run.objects.filter(run_id__in={entry.run_id for entry in entries})
        run_pks = dict(known.values_list("run_id", "pk"))
        for entry in entries:
            whose = Whose.NAMESAKES
            if entry.run_id in run_pks:
                whose = runs.get(run_pks[entry.run_id], Whose.NAMESAKES)
            elif entry.run_id:  # retention has removed it
                whose = Whose.OTHERS
            is_theirs = whose == Whose.THEIRS or entry.target in their_batches
            yield entry, _new_text(entry, rewriter, whose, is_theirs=is_theirs)


def _new_text(
    entry: AuditEntry, rewriter: Rewriter, whose: Whose, *, is_theirs: bool
) -> dict[str, Any]:
    text = rewriter.changes(columns.AUDIT, vars(entry), whose, whole=False)
    if _NUMBERED.fullmatch(entry.target):  # which only happens to read as the subject does
        text.pop("target", None)
    if is_theirs and entry.reason not in ("", ERASED):
        text["reason"] = ERASED
    if "run_id" in text and entry.target == f"run {entry.run_id}":
        text["target"] = f"run {text['run_id']}"
    return text


def _batch_targets(runs: dict[int, Whose]) -> set[str]:
    return {Batch(pk=pk).audit_target for pk, alone in batches_with(runs).items() if alone}


def _runs_in(batch_pk: int) -> set[int]:
    """Without those whose person was erased before."""
    items = BatchItem.objects.filter(batch=batch_pk).exclude(letter__run__erased="whole")
    return set(items.values_list("letter__run", flat=True))
