"""The model field for JSON that must be kept exactly, and a look-up for long lists."""

import json
from typing import Any

from django.core.exceptions import EmptyResultSet, ValidationError
from django.db import models

from evidence.values import dumps, loads


class ExactJSONField(models.Field):
    """A `json` column. Unlike `jsonb` it keeps key order, \\u0000 and lone surrogates."""

    empty_strings_allowed = False

    def db_type(self, connection: Any) -> str:
        """The column's type."""
        return "json"

    def get_prep_value(self, value: Any) -> str | None:
        """JSON text for the database. None is stored as NULL."""
        if value is None:
            return None
        return dumps(value)

    def value_to_string(self, obj: models.Model) -> str:
        """JSON text for `dumpdata`, which every format can carry."""
        return dumps(self.value_from_object(obj))

    def to_python(self, value: Any) -> Any:
        """Read a value for `loaddata`. Numbers, booleans and None may come as themselves."""
        if not isinstance(value, str):
            return value
        try:
            return loads(value)
        except ValueError as error:
            raise ValidationError(f"The value {error}.", code="invalid") from None

    def clean(self, value: Any, model_instance: models.Model | None) -> Any:
        """Validate without `to_python`: on a row, a string is the value and not its JSON."""
        self.validate(value, model_instance)
        self.run_validators(value)
        return value


@models.IntegerField.register_lookup
@models.ForeignKey.register_lookup
class AmongIds(models.Lookup):
    """`id__among=ids` is `id__in=ids` with one parameter, however many there are."""

    lookup_name = "among"
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
        """The condition, and its parameters."""
        column, parameters = self.process_lhs(compiler, connection)
        if hasattr(self.rhs, "as_sql"):  # an array that the database makes
            array, its_parameters = compiler.compile(self.rhs)
            return f"{column} = ANY({array})", (*parameters, *its_parameters)
        ids = list(self.rhs)
        if not ids:
            raise EmptyResultSet  # so that it drops out of an OR
        return f"{column} = ANY(%s::bigint[])", (*parameters, ids)


@models.CharField.register_lookup
class AmongTexts(AmongIds):
    """The same for texts, in a column that has an index.

    They go as JSON, which is quicker to write than an array. The planner cannot count them then,
    so it takes the index, even while its statistics are from before an import."""

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
        """The condition, and its parameters."""
        column, parameters = self.process_lhs(compiler, connection)
        texts = json.dumps(list(self.rhs), ensure_ascii=False)
        condition = f"{column} = ANY(ARRAY(SELECT json_array_elements_text(%s::json)))"
        return condition, (*parameters, texts)
