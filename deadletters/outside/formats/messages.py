"""What the records of queue messages have in common, whether they were drained or imported."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from django.utils import timezone

from deadletters.outside.records import CLOCKS_DIFFER_BY, MessageRecord
from evidence.tools.sources import message_bodies
from evidence.tools.sources.message_bodies import MAX_BODY_BYTES

KEPT_OF_A_HUGE_BODY = 64 * 2**10  # bytes
MOST_RETRIES = 2**31 - 1
_YEAR_2000 = datetime(2000, 1, 1, tzinfo=UTC).timestamp()


class Copies:
    """Numbers the equal messages of one file that have no id, so that each gets a letter."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def numbered(self, record: MessageRecord) -> MessageRecord:
        """The record, with its place among the equal ones so far."""
        if not record.has_id:
            self._seen[record.fingerprint] += 1
            record.copy_number = self._seen[record.fingerprint]
        return record


def body_fields(content: bytes) -> tuple[dict[str, Any], str]:
    """The body as a payload holds it, and why that is not the whole body, if it is not."""
    if len(content) <= MAX_BODY_BYTES:
        return message_bodies.describe(content), ""
    problem = (
        f"Its body has {len(content):,} bytes, and Nixie keeps up to {MAX_BODY_BYTES // 2**20} MiB."
        " This is only its start."
    )
    return message_bodies.describe(content[:KEPT_OF_A_HUGE_BODY]), problem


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
