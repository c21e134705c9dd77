"""Finds, in the answer to an `http` tool's look-up, the records of one idempotency key."""

import re
from collections.abc import Iterator
from typing import Any

from evidence.tools import paths
from evidence.values import walk

_NAME_OF_A_KEY = re.compile(r"(^|[_-])key$", re.IGNORECASE)
_FORM_OF_A_KEY = re.compile(r'"?[\w.-]+:[^\s/]+')  # run_id:step_id


def listed(answer: Any, key: str) -> Iterator[dict[str, Any]]:
    """The records in any list that hold the key: a search may have ignored it."""
    lists = (item for _, item in walk(answer) if isinstance(item, list))
    for records in lists:
        for record in records:
            if isinstance(record, dict) and _holds(record, key):
                yield record


def may_be_record(answer: Any, key: str, *, id_field: str, key_field: str | None) -> bool:
    """Whether the answer is itself a record, and none that shows another key than this."""
    if not isinstance(answer, dict) or not paths.value_at(answer, id_field):
        return False
    if _holds(answer, key):
        return True
    if key_field and paths.value_at(answer, key_field):
        return False
    return not _shows_a_key(answer)


def _holds(record: dict[str, Any], key: str) -> bool:
    return any(value in (key, f'"{key}"') for _, value in walk(record))


def _shows_a_key(record: dict[str, Any]) -> bool:
    objects = (item for _, item in walk(record) if isinstance(item, dict))
    return any(_is_a_key(name, value) for fields in objects for name, value in fields.items())


def _is_a_key(name: str, value: Any) -> bool:
    """Records have keys of other kinds too, such as a ticket's or a file's."""
    if "idempoten" in name.lower():
        return bool(value)
    return bool(_NAME_OF_A_KEY.search(name) and _FORM_OF_A_KEY.fullmatch(str(value)))
