"""Finds a person in the database, and what stands in the way of erasing them. It only reads."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from django.contrib.sessions.models import Session
from django.db.models import Q

from dashboard.erasure import columns, entries, owning, scanning
from dashboard.erasure.columns import Table
from dashboard.erasure.person import Person
from dashboard.erasure.rewriting import Rewriter, Whose
from deadletters import retention
from deadletters.models import OPEN, UNENDED, Batch, Letter, TaskProgress
from deadletters.models.progress import ProgressStatus
from evidence.access import Actor
from evidence.models import IN_PROGRESS, Event, Run, Step
from evidence.values import digest, dumps

LISTED = 50  # of the open runs; and a fifth as many other names
_UNDER_WAY = (ProgressStatus.RUNNING, ProgressStatus.RETRIED)


@dataclass(frozen=True)
class OpenWork:
    """A run that has to end first."""

    run: Run
    is_theirs: bool
    why: str


@dataclass
class Findings:
    """Where one person is."""

    rewriter: Rewriter
    runs: dict[int, Whose]  # theirs, and those that name them
    steps: set[int]  # theirs, in others' runs
    # The keys of the further rows that name them
    rows: dict[Table, list[Any]] = field(default_factory=lambda: defaultdict(list))
    open_count: int = 0
    open_work: list[OpenWork] = field(default_factory=list)  # the first few
    open_tasks: int = 0  # that name them, and are under way in Celery; none is a run yet
    other_names: list[str] = field(default_factory=list)  # subjects and addresses in their runs
    # What an erasure leaves
    old_entries: int = 0  # of the audit log, without a salt
    in_settings: Counter[str] = field(default_factory=Counter)  # rows, by their table's name
    in_longer_words: int = 0

    @property
    def person(self) -> Person:
        """Who was looked for."""
        return self.rewriter.person

    @property
    def must_wait(self) -> bool:
        """Whether any work is open."""
        return bool(self.open_count or self.open_tasks)

    @property
    def theirs(self) -> list[int]:
        """The ids of the runs that lose all their content."""
        return [pk for pk, whose in self.runs.items() if whose == Whose.THEIRS]

    @property
    def counts(self) -> dict[str, Any]:
        """What goes on record."""
        return {
            "their_runs": len(self.theirs),
            "other_runs": len(self.runs) - len(self.theirs),
            "other_records": sum(map(len, self.rows.values())),
        }

    @property
    def fingerprint(self) -> str:
        """Binds a confirmation to the runs that its preview counted."""
        return digest(sorted((pk, whose.name) for pk, whose in self.runs.items()))


def find(subject: str, *, actor: Actor) -> Findings:
    """Look through every table."""
    actor.require("erase people")
    person = Person(subject)
    theirs, steps = owning.runs_and_steps(person)
    found = Findings(Rewriter(person), dict.fromkeys(theirs, Whose.THEIRS), steps)
    if person.is_distinct:
        for table in columns.OF_RUNS:
            _search_runs(found, table)
        _search_edits(found)
    _note_names(found)
    for table in [*columns.SHARED, columns.REMOVED]:
        _search_shared(found, table)
    _search_audit(found)
    _search_sessions(found)
    _search_settings(found)
    note_open_work(found)
    return found


def note_open_work(found: Findings) -> None:
    """Work is open for as long as retention would not touch it."""
    found.open_count = 0
    found.open_work = []
    tasks = TaskProgress.objects.filter(pk__in=found.rows[columns.TASKS])
    found.open_tasks = tasks.filter(Q(record__isnull=False) | Q(status__in=_UNDER_WAY)).count()
    for chunk in scanning.in_chunks(found.runs):
        ended = retention.finished().filter(pk__in=chunk).values_list("pk", flat=True)
        still_open = Run.objects.filter(pk__in=set(chunk) - set(ended)).order_by("pk")
        found.open_count += still_open.count()
        for run in still_open.defer("input", "result")[: LISTED - len(found.open_work)]:
            is_theirs = found.runs[run.pk] == Whose.THEIRS
            found.open_work.append(OpenWork(run, is_theirs, _why_open(run)))


def _why_open(run: Run) -> str:
    if letter := run.letters.filter(status__in=OPEN).first():
        return f"{letter} is open"
    if run.status in IN_PROGRESS:
        return f"it is {run.shown_status}"
    if run.report_due_at:
        return "its source has yet to report"
    if batch := Batch.objects.filter(items__letter__run=run, status__in=UNENDED).first():
        return f"{batch} has not ended"
    if Event.objects.filter(step__run=run, needs_review=True).exists():
        return "evidence waits for a review"
    return "it was discarded in doubt; restore its letter and give a verdict"


def _search_runs(found: Findings, table: Table) -> None:
    keys = scanning.matching(table.rows, table.erased, found.person.may_be_in)
    for row in scanning.read(table, keys):
        run_pk = row["its_run"]
        if run_pk in found.runs:
            continue
        whose = Whose.OTHERS
        if table is columns.RUNS and owning.is_their_message(row, found.person):
            whose = Whose.THEIRS
        elif run_pk and owning.is_namesakes(run_pk, found.person):
            whose = Whose.NAMESAKES
        if not found.rewriter.changes(table, row, whose, whole=False):
            found.in_longer_words += 1
        elif run_pk:
            found.runs[run_pk] = whose
        else:  # an event that found no step
            found.rows[table].append(row["pk"])


def _search_edits(found: Findings) -> None:
    """An edited payload that awaits a second operator is open work of its run."""
    unended = Batch.objects.filter(status__in=UNENDED)
    batches = scanning.matching(unended, ["options"], _names(found.person))
    letters = Letter.objects.filter(batch_items__batch__in=batches)
    for run_pk in letters.values_list("run", flat=True):
        found.runs.setdefault(run_pk, Whose.OTHERS)


def _note_names(found: Findings) -> None:
    """The runs' new names, and what else their own runs call them."""
    names: Counter[str] = Counter()
    for chunk in scanning.in_chunks(found.runs):
        theirs = [pk for pk in chunk if found.runs[pk] == Whose.THEIRS]
        runs = Run.objects.filter(pk__in=chunk).values_list("pk", "run_id", "task_id")
        for pk, run_id, task_id in runs:
            found.rewriter.note_renamed(run_id, found.runs[pk])
            found.rewriter.note_renamed(task_id, found.runs[pk])
        own = Run.objects.filter(pk__in=theirs)
        names.update(own.exclude(subject="").values_list("subject", flat=True))
        for rows in (own, Step.objects.filter(run__in=theirs)):
            for addresses in rows.exclude(addresses=[]).values_list("addresses", flat=True):
                names.update(addresses)
    others = [name for name, _ in names.most_common() if not found.person.is_subject(name)]
    found.other_names = others[: LISTED // 5]


def _search_shared(found: Findings, table: Table) -> None:
    for row in scanning.read(table, _candidates(found, table)):
        if found.rewriter.changes(table, row, Whose.OTHERS, whole=False):
            found.rows[table].append(row["pk"])
        else:
            found.in_longer_words += 1


def _search_audit(found: Findings) -> None:
    keys = {*_candidates(found, columns.AUDIT), *entries.about(found.runs)}
    for entry, changes in entries.changes(keys, found.rewriter, found.runs):
        if changes and entry.salt:
            found.rows[columns.AUDIT].append(entry.pk)
        elif changes:
            found.old_entries += 1


def _search_sessions(found: Findings) -> None:
    """A session may hold a message that its browser has yet to be shown."""
    for session in Session.objects.iterator():
        unread = dumps(session.get_decoded().get("_messages", ""))
        if found.rewriter.as_shared_text(unread) != unread:
            found.rows[columns.SESSIONS].append(session.pk)


def _search_settings(found: Findings) -> None:
    if not found.person.is_distinct:
        return
    for table in columns.ALL:
        if keys := scanning.matching(table.rows, table.settings.split(), _names(found.person)):
            found.in_settings[str(table.model._meta.verbose_name_plural)] = len(keys)


def _candidates(found: Findings, table: Table) -> list[Any]:
    if not (found.person.is_distinct or found.rewriter.renamed):
        return []
    return scanning.matching(
        table.rows,
        table.erased,
        lambda text: found.person.may_be_in(text) or found.rewriter.quotes_a_run(text),
    )


def _names(person: Person) -> Callable[[str], bool]:
    return lambda text: person.may_be_in(text) and person.removed_from(text) != text
