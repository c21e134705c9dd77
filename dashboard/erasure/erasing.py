"""Erases a person in one transaction, so that a kill in the middle leaves all as it was."""

from datetime import UTC
from typing import Any

from django.contrib.sessions.models import Session
from django.db.models import Exists, OuterRef

from dashboard.erasure import columns, entries, finding, owning, scanning, wording
from dashboard.erasure.columns import Table
from dashboard.erasure.finding import Findings
from dashboard.erasure.rewriting import Whose
from dashboard.notices import forgetting
from deadletters import audit
from deadletters.batches import totals
from deadletters.models import Batch, Cause, Letter, Note
from deadletters.outside import intake
from evidence.access import Actor
from evidence.errors import Conflict
from evidence.locks import Lock
from evidence.models import Erased, RemovedRun, Run
from evidence.values import ERASED

# An export carries this, so that no other deployment takes what is left for the payload.
NOT_WHOLE = "A person's data was erased from it."
CHANGED = "The person's runs have changed meanwhile, so nothing was erased. Look again."


def erase(subject: str, *, actor: Actor, reason: str = "", previewed: str = "") -> Findings:
    """Erase the person, or raise a Refusal. `previewed` is the fingerprint that was shown."""
    actor.require("erase people")
    if reason.strip():
        reason = audit.checked_reason(reason)
    with audit.together():
        Lock.ERASURE.take()
        found = finding.find(subject, actor=actor)
        _lock_if_ended(found)
        if previewed and previewed != found.fingerprint:
            raise Conflict(CHANGED)

        _redact_audit(found, actor)
        for chunk in scanning.in_chunks(found.runs):
            _erase_runs(found, chunk)
        _erase_batches(found)
        _erase_shared(found)
        forgetting.follow_causes()

        if any(owning.runs_and_steps(found.person)):  # new ones, which no lock could keep out
            raise Conflict(CHANGED)
        reason = found.person.removed_from_own(found.rewriter.as_shared_text(reason.strip()))
        audit.record(actor, "person.erase", target="a person", reason=reason, **found.counts)
    return found


def _lock_if_ended(found: Findings) -> None:
    """Refuse open work, without holding it up; and ask again once nothing can open any more."""
    if not found.must_wait:
        for chunk in scanning.in_chunks(found.runs):
            Run.objects.filter(pk__in=chunk).lock()
        finding.note_open_work(found)
    if found.must_wait:
        raise Conflict(wording.refusal(found))


def _redact_audit(found: Findings, actor: Actor) -> None:
    """The runs' entries are asked for again, as one may have come before the lock."""
    ids = {*found.rows[columns.AUDIT], *entries.about(found.runs)}
    changes = {}
    for entry, text in entries.changes(ids, found.rewriter, found.runs):
        if text and entry.salt:
            changes[entry] = text
        if len(changes) == 500:
            audit.redact(changes, actor=actor)
            changes = {}
    audit.redact(changes, actor=actor)


def _erase_runs(found: Findings, run_pks: list[int]) -> None:
    theirs = [pk for pk in run_pks if found.runs[pk] == Whose.THEIRS]
    runs = Run.objects.filter(pk__in=run_pks)
    runs.filter(erased="").update(erased=Erased.PART)  # which lets their attempts be changed
    runs.filter(pk__in=theirs).update(erased=Erased.WHOLE, emptied=True)
    Letter.objects.filter(run__in=run_pks).update(payload_problem=NOT_WHOLE)
    _keep_ids_taken(found, run_pks)
    for table in columns.OF_RUNS:
        keys = table.rows.filter(**{f"{table.run}__in": run_pks}).values_list("pk", flat=True)
        for row in scanning.read(table, keys):
            whose = found.runs[row["its_run"]]
            whole = whose == Whose.THEIRS or row["its_step"] in found.steps
            _rewrite(found, table, row, whose, whole=whole)

    others = Letter.objects.filter(cause=OuterRef("pk")).exclude(run__erased=Erased.WHOLE)
    causes = Cause.objects.filter(~Exists(others), letters__run__in=theirs)
    _empty(found, columns.CAUSES, causes)
    _empty(found, columns.NOTES, Note.objects.filter(cause__in=causes))
    _empty(found, columns.NOTES, Note.objects.filter(letter__run__in=theirs))


def _keep_ids_taken(found: Findings, run_pks: list[int]) -> None:
    """A run that gets a new name must still refuse its old one, and an earlier export of it."""
    taken = []
    for run in Run.objects.filter(pk__in=run_pks).only("run_id", "task_id", "source"):
        whose = found.runs[run.pk]
        if found.rewriter.as_id(run.run_id, whose) != run.run_id:
            taken.append(run.run_id)
        if found.rewriter.as_id(run.name, whose) != run.name:
            for written_at in run.letters.values_list("created_at", flat=True):
                occasion = written_at.astimezone(UTC).isoformat()
                for source in (run.source, ""):  # a file may be imported without its source
                    taken.append(intake.run_id_of(source, run.name, occasion))
    _conceal(taken)


def _conceal(run_ids: list[str]) -> None:
    concealed = [RemovedRun(run_id=RemovedRun.concealed(run_id)) for run_id in run_ids]
    RemovedRun.objects.bulk_create(concealed, ignore_conflicts=True, batch_size=500)


def _erase_batches(found: Findings) -> None:
    for pk, only_theirs in entries.batches_with(found.runs).items():
        batch = Batch.objects.filter(pk=pk)
        if only_theirs:
            _empty(found, columns.BATCHES, batch)
        else:
            batch.update(totals=totals.without_problems(batch.get().totals, ERASED))


def _erase_shared(found: Findings) -> None:
    for table in [*columns.OF_RUNS, *columns.SHARED]:
        for chunk in scanning.in_chunks(found.rows.get(table, [])):
            list(table.rows.filter(pk__in=chunk).select_for_update(no_key=True).values("pk"))
            for row in scanning.read(table, chunk):
                _rewrite(found, table, row, Whose.OTHERS, whole=False)

    removed = found.rows.get(columns.REMOVED, [])
    _conceal(removed)
    RemovedRun.objects.filter(pk__in=removed).delete()

    for session in Session.objects.filter(pk__in=found.rows.get(columns.SESSIONS, [])):
        held = session.get_decoded()
        held.pop("_messages", None)
        Session.objects.save(session.pk, held, session.expire_date)


def _empty(found: Findings, table: Table, rows: Any) -> None:
    for row in scanning.read(table, set(rows.values_list("pk", flat=True))):
        _rewrite(found, table, row, Whose.OTHERS, whole=True)


def _rewrite(
    found: Findings, table: Table, row: dict[str, Any], whose: Whose, *, whole: bool
) -> None:
    if changes := found.rewriter.changes(table, row, whose, whole=whole):
        table.rows.filter(pk=row["pk"]).update(**changes)
