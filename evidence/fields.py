from typing import Any

from django.db import models

from evidence.values import dumps


class ExactJSONField(models.Field):
    """A `json` column. Unlike `jsonb` it keeps key order, \\u0000 and lone surrogates."""

    empty_strings_allowed = False

    def db_type(self, connection: Any) -> str:
        return "json"

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else dumps(value)
