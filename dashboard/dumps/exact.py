"""What the formats share: times to the microsecond, and audit entries that are only inserted."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from django.core.serializers.base import DeserializedObject
from django.core.serializers.json import DjangoJSONEncoder

from deadletters.models import AuditEntry


class ExactEncoder(DjangoJSONEncoder):
    """Keeps microseconds, which audit hashes and steps' references cover. Django's cuts them."""

    def default(self, value: Any) -> Any:
        """A value that JSON has no type for."""
        if isinstance(value, datetime):
            return value.isoformat()
        return super().default(value)


class _InsertedRow(DeserializedObject):
    def save(self, *args: Any, **options: Any) -> None:
        super().save(*args, force_insert=True, **options)


def inserting_audit_entries(rows: Iterable[DeserializedObject]) -> Iterator[DeserializedObject]:
    """Django tries an UPDATE first, which the log's trigger refuses even if it finds no row."""
    for row in rows:
        if isinstance(row.object, AuditEntry):
            yield _InsertedRow(row.object)
        else:
            yield row
