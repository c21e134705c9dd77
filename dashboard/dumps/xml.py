"""The `xml` format. Django looks for the names Serializer and Deserializer.

Outside JSON columns, Django's XML holds no control characters and trims the ends of a text.
"""

from collections.abc import Iterator
from typing import Any

from django.core.serializers import xml_serializer
from django.core.serializers.base import DeserializedObject
from django.utils.xmlutils import SimplerXMLGenerator

from dashboard.dumps.exact import inserting_audit_entries


class _Writer(SimplerXMLGenerator):
    def characters(self, content: str) -> None:
        first, *others = content.split("\r")
        super().characters(first)
        for part in others:
            self.ignorableWhitespace("&#13;")  # this method writes its text unescaped
            super().characters(part)


class Serializer(xml_serializer.Serializer):
    """Escapes carriage returns, as in an operator's reason. A parser would drop bare ones."""

    def start_serialization(self) -> None:
        """Let Django open the document, and write the rest with our own writer."""
        super().start_serialization()
        encoding = self.options.get("encoding", "utf-8")
        self.xml = _Writer(self.stream, encoding=encoding)  # type: ignore[arg-type]


def Deserializer(source: Any, **options: Any) -> Iterator[DeserializedObject]:
    """The rows of a dump, ready to be saved."""
    return inserting_audit_entries(xml_serializer.Deserializer(source, **options))
