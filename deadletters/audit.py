"""The audit log: written in the transaction of each change, and chained by hashes."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from django.db import connection, transaction
from django.db.models import OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Concat
from django.utils import timezone

from deadletters.models import AuditEntry, Letter
from evidence import bulk, teams
from evidence.access import Actor
from evidence.errors import Invalid
from evidence.locks import Lock
from evidence.masking import safe_text
from evidence.models import Run
from evidence.values import digest

GENESIS = "0" * 64
MAX_REASON = 2000
REDACT = "audit.redact"  # the action of an entry that vouches for the new text of earlier ones
_gathered: ContextVar[list[AuditEntry] | None] = ContextVar("gathered", default=None)


def checked_reason(reason: str, field: str = "reason") -> str:
    """An operator's reason, masked and fit to store. Invalid if it is blank or too long."""
    if not reason.strip():
        raise Invalid(field, "say why, for whoever reads the record later")
    if len(reason) > MAX_REASON:
        raise Invalid(field, f"is longer than {MAX_REASON:,} characters")
    # A character that has to be spelled out as an escape becomes six.
    return safe_text(reason.strip(), limit=6 * MAX_REASON)


def record(
    actor: Actor,
    action: str,
    *,
    target: str,
    run_id: str = "",
    reason: str = "",
    readers: list[str] | None = None,
    **detail: Any,
) -> None:
    """Call this last in a change: it takes a lock that all other changes need too.

    `readers` are the teams of the rule or the schedule that `target` names.
    """
    entry = AuditEntry(
        actor=actor.name,
        via=actor.via,
        teams=teams.names() if readers is None else readers,
        action=action,
        target=target,
        run_id=run_id,
        reason=reason,
        detail={name: value for name, value in detail.items() if value not in (None, "", [])},
    )
    gathered = _gathered.get()
    if gathered is None:
        _append([entry])
    else:
        gathered.append(entry)


@contextmanager
def together(*, keep: bool = True) -> Iterator[None]:
    """A transaction whose entries are all appended at its end, under one turn of the lock.

    Only one that will be rolled back need not `keep` them."""
    outer = _gathered.get()
    entries: list[AuditEntry] = []
    token = _gathered.set(entries)
    try:
        with transaction.atomic():
            yield
            if outer is not None:
                outer.extend(entries)
            elif entries and keep:
                _append(entries)
    finally:
        _gathered.reset(token)


def redact(changes: dict[AuditEntry, dict[str, Any]], *, actor: Actor) -> None:
    """Replace text in salted entries. A new entry vouches for what they then say."""
    digests = {}
    for entry, text in changes.items():
        entry.first_digest = entry.first_digest or _text_digest(entry)
        entry.salt = _new_salt()  # with the old one, a guess at the old text could be checked
        for name, value in text.items():
            setattr(entry, name, value)
        entry.save(update_fields=[*text, "salt", "first_digest"])
        digests[str(entry.id)] = _text_digest(entry)
    if digests:
        record(actor, REDACT, target="audit log", entries=len(digests), digests=digests)


def about_the_letter() -> QuerySet[AuditEntry]:
    """The entries about a letter, as a subquery of a query for letters."""
    target = Concat(Value(Letter.AUDIT_PREFIX), OuterRef("pk"), output_field=TextField())
    return AuditEntry.objects.filter(target=target)


def head() -> tuple[int, str]:
    """The number and the hash of the latest entry."""
    with teams.everything():
        return AuditEntry.objects.values_list("id", "hash").last() or (0, GENESIS)


def _append(entries: list[AuditEntry]) -> None:
    assert connection.in_atomic_block, "an audit entry belongs in the transaction of its change"
    _name_their_work(entries)
    Lock.AUDIT.take()
    number, previous = head()
    for entry in entries:
        number += 1
        entry.id = number
        entry.at = timezone.now()
        entry.salt = _new_salt()
        entry.hash = hash_of(entry, previous)
        previous = entry.hash
    bulk.insert(entries)


def _name_their_work(entries: list[AuditEntry]) -> None:
    """So that a team's audit log need not look up the run of each entry."""
    runs = Run.objects.filter(run_id__in={entry.run_id for entry in entries} - {""})
    runs = runs.filter(Q(task_id="") | ~Q(source=""))  # a task without a source may yet get one
    with teams.everything():
        rows = list(runs.values_list("run_id", "workflow", "source"))
    work = {run_id: (workflow, source) for run_id, workflow, source in rows}
    for entry in entries:
        entry.workflow, entry.source = work.get(entry.run_id, ("", ""))


def hash_of(entry: AuditEntry, previous: str) -> str:
    """The entry's link in the chain. Stored logs depend on these fields and on their order."""
    at = entry.at.astimezone(UTC).isoformat(timespec="microseconds")
    fixed = [previous, entry.id, at, entry.actor, entry.via, entry.action]
    if entry.salt:
        return digest([*fixed, entry.first_digest or _text_digest(entry)])
    return digest([*fixed, *_text(entry)])


def _text(entry: AuditEntry) -> list[Any]:
    return [getattr(entry, name) for name in AuditEntry.TEXT]


def _text_digest(entry: AuditEntry) -> str:
    return digest([entry.salt, *_text(entry)])


def _new_salt() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Verification:
    """How many entries are sound, the hash of the last of them, and what is wrong after it."""

    entries: int
    head: str
    problem: str = ""


def verify(known_head: str | None = None) -> Verification:
    """Check every link. A head noted earlier also exposes a log rewritten or cut since then."""
    count = 0
    latest = GENESIS
    head_is_missing = known_head not in (None, GENESIS)
    # By id, the redacted entries that no later one has vouched for: the digest, and the hash before
    unvouched: dict[int, tuple[str, str]] = {}
    for entry in AuditEntry.objects.order_by("id").iterator(chunk_size=2000):
        if entry.id != count + 1:
            return Verification(count, latest, problem=f"Entry {count + 1} is missing.")
        if entry.hash != hash_of(entry, latest):
            return Verification(count, latest, problem=f"Entry {entry.id} was altered.")
        if entry.first_digest:
            unvouched[entry.id] = (_text_digest(entry), latest)
        elif entry.action == REDACT:
            _strike_vouched(unvouched, entry.detail["digests"])
        count = entry.id
        latest = entry.hash
        if entry.hash == known_head:
            head_is_missing = False
    if unvouched:
        first = min(unvouched)
        return Verification(first - 1, unvouched[first][1], problem=f"Entry {first} was altered.")
    if head_is_missing:
        problem = f"No entry has the hash {known_head}: the log was rewritten or cut."
        return Verification(count, latest, problem=problem)
    return Verification(count, latest)


def replaced_since(known_head: str) -> dict[int, set[int]]:
    """The later entries that vouch for new text up to this head, each with the entries it names.

    The chain cannot tell an erasure from a forgery that vouches for itself, so a person must.
    """
    last = AuditEntry.objects.filter(hash=known_head).values_list("id", flat=True).first() or 0
    later = AuditEntry.objects.filter(action=REDACT, id__gt=last).order_by("id")
    replaced = {}
    for number, detail in later.values_list("id", "detail").iterator():
        if covered := {int(named) for named in detail["digests"] if int(named) <= last}:
            replaced[number] = covered
    return replaced


def _strike_vouched(unvouched: dict[int, tuple[str, str]], digests: dict[str, str]) -> None:
    for number, vouched in digests.items():
        if int(number) in unvouched and unvouched[int(number)][0] == vouched:
            del unvouched[int(number)]
