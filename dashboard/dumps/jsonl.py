"""The `jsonl` format. Django looks for these two names."""

from collections.abc import Iterator
from typing import Any

from django.core.serializers import jsonl
from django.core.serializers.base import DeserializedObject

from dashboard.dumps.exact import ExactEncoder, inserting_audit_entries


class Serializer(jsonl.Serializer):
    """Writes times to the microsecond."""

    def serialize(self, queryset: Any, **options: Any) -> Any:
        """As Django's, with another encoder unless the caller names one."""
        options.setdefault("cls", ExactEncoder)
        return super().serialize(queryset, **options)


def Deserializer(source: Any, **options: Any) -> Iterator[DeserializedObject]:
    """The rows of a dump, ready to be saved."""
    return inserting_audit_entries(jsonl.Deserializer(source, **options))
