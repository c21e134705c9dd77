"""What the records of queue messages have in common, whether they were drained or imported."""

import hashlib
import sqlite3
from datetime import UTC, datetime
from typing import Any

from django.utils import timezone

from deadletters.outside.records import CLOCKS_DIFFER_BY, FailureReason, MessageRecord
from evidence.tools.sources import message_bodies
from evidence.tools.sources.message_bodies import CUT, MAX_BODY_BYTES
from evidence.values import digest

KEPT_OF_A_HUGE_BODY = 64 * 2**10  # bytes
MOST_RETRIES = 2**31 - 1
_YEAR_2000 = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_COUNT = "INSERT INTO seen VALUES (?, 1) ON CONFLICT (fingerprint) DO UPDATE SET times = times + 1"


class Copies:
    """Numbers the equal records of one file that have no id, so that each gets a letter.

    It counts in a temporary database, which moves to the disk as it grows.
    """

    def __init__(self) -> None:
        # A streamed page may be sent by one thread after another.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("CREATE TABLE seen (fingerprint PRIMARY KEY, times) WITHOUT ROWID")

    def number(self, fingerprint: str) -> int:
        """1 for the first record with this fingerprint, 2 for the second, and so on."""
        self._seen.execute(_COUNT, [fingerprint])
        rows = self._seen.execute("SELECT times FROM seen WHERE fingerprint = ?", [fingerprint])
        return rows.fetchone()[0]

    def numbered(self, record: MessageRecord) -> MessageRecord:
        """The record, with its place among the equal ones so far."""
        if not record.has_id:
            record.copy_number = self.number(record.fingerprint)
        return record

    def close(self) -> None:
        """Forget them all."""
        self._seen.close()


def body_fields(content: bytes) -> tuple[dict[str, Any], str]:
    """The body as a payload holds it, and why that is not the whole body, if it is not."""
    if len(content) <= MAX_BODY_BYTES:
        return message_bodies.describe(content), ""
    problem = (
        f"Its body has {len(content):,} bytes, and Nixie keeps up to {MAX_BODY_BYTES // 2**20} MiB."
        " This is only its start."
    )
    return message_bodies.describe(content[:KEPT_OF_A_HUGE_BODY]) | {CUT: True}, problem


def unreadable(content: bytes, envelope: Any, source: str, why: str) -> MessageRecord:
    """The record of a message of which nothing but the bytes can be kept."""
    fingerprint = digest([hashlib.sha256(content).hexdigest(), envelope])
    body, too_large = body_fields(content)
    problem = f"Its headers or attributes cannot be read: {why}."
    return MessageRecord(
        task_id=f"message-{fingerprint[:12]}",
        source=source,
        original_payload={"queue": "", **body, "unread": envelope},
        payload_problem=f"{problem} {too_large}".strip(),
        failure_reason=FailureReason(error_code="unreadable", error_message=problem),
        fingerprint=fingerprint,
        has_id=False,
    )


def whole_number(value: Any) -> int | None:
    """A count or a time that a broker gives as a number or as digits. Junk is None."""
    digits = str(value)
    if digits.isascii() and digits.isdigit() and len(digits) <= 20:
        return int(digits)
    return None


def moment(seconds: float | None) -> datetime | None:
    """The time of these seconds since 1970, unless it cannot be right."""
    latest = (timezone.now() + CLOCKS_DIFFER_BY).timestamp()
    if seconds is None or not _YEAR_2000 <= seconds <= latest:
        return None
    return datetime.fromtimestamp(seconds, UTC)
