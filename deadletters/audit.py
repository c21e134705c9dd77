"""The audit log: written in the transaction of each change, and chained by hashes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from deadletters.models import AuditEntry
from evidence import bulk, teams
from evidence.access import Actor
from evidence.errors import Invalid
from evidence.masking import safe_text
from evidence.values import digest

GENESIS = "0" * 64
MAX_REASON = 2000
_CHAIN_LOCK = 0x4E49584945  # "NIXIE"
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
    actor: Actor, action: str, *, target: str, run_id: str = "", reason: str = "", **detail: Any
) -> None:
    """Call this last in a change: it takes a lock that all other changes need too."""
    entry = AuditEntry(
        actor=actor.name,
        via=actor.via,
        teams=teams.names(),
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


def head() -> tuple[int, str]:
    """The number and the hash of the latest entry."""
    with teams.everything():
        return AuditEntry.objects.values_list("id", "hash").last() or (0, GENESIS)


def _append(entries: list[AuditEntry]) -> None:
    assert connection.in_atomic_block, "an audit entry belongs in the transaction of its change"
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_CHAIN_LOCK])
    number, previous = head()
    for entry in entries:
        number += 1
        entry.id = number
        entry.at = timezone.now()
        entry.hash = hash_of(entry, previous)
        previous = entry.hash
    bulk.insert(entries)


def hash_of(entry: AuditEntry, previous: str) -> str:
    """The entry's link in the chain. Stored logs depend on these fields and on their order."""
    at = entry.at.astimezone(UTC).isoformat(timespec="microseconds")
    return digest(
        [
            previous,
            entry.id,
            at,
            entry.actor,
            entry.via,
            entry.action,
            entry.target,
            entry.run_id,
            entry.reason,
            entry.detail,
        ]
    )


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
    for entry in AuditEntry.objects.order_by("id").iterator(chunk_size=2000):
        if entry.id != count + 1:
            return Verification(count, latest, problem=f"Entry {count + 1} is missing.")
        if entry.hash != hash_of(entry, latest):
            return Verification(count, latest, problem=f"Entry {entry.id} was altered.")
        count = entry.id
        latest = entry.hash
        if entry.hash == known_head:
            head_is_missing = False
    if head_is_missing:
        problem = f"No entry has the hash {known_head}: the log was rewritten or cut."
        return Verification(count, latest, problem=problem)
    return Verification(count, latest)
