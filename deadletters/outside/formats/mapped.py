"""Any other system's JSON object or CSV row as a record, by a path for each of Nixie's fields."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

from pydantic.alias_generators import to_snake

from deadletters.outside import records
from deadletters.outside.records import Record
from evidence.errors import Invalid
from evidence.masking import safe_text
from evidence.values import dumps, loads

FIELDS = {  # each with what holds where no path is given
    "taskId": "made from the content",
    "originalPayload": "the whole record",
    "errorCode": "none",
    "errorMessage": "none",
    "retryCount": "0",
    "enqueuedAt": "now",
    "workflow": "none",
    "subject": "none",
    "completedSteps": "not known",
}
WHOLE_RECORD = "."
_ABSENT = object()
_SPELLINGS = {to_snake(name): name for name in FIELDS} | {name: name for name in FIELDS}
_EPOCH = re.compile(r"\d+(\.\d+)?")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")  # what a spreadsheet makes of a long number
_INDEX = re.compile(r"\[(-?\d{1,9})\]")
_MOST_NAMES = 30  # in a message


@dataclass(frozen=True)
class Mapping:
    """Where a system's records have what Nixie needs."""

    paths: dict[str, str]  # by field
    time_zone: ZoneInfo | None = None  # of the times that name none

    @classmethod
    def of(cls, pairs: Iterable[str], time_zone: str = "") -> Self:
        """From pairs such as `taskId=job.id`, or Invalid."""
        paths: dict[str, str] = {}
        for pair in pairs:
            name, _, path = (part.strip() for part in pair.partition("="))
            if not path:
                raise Invalid("field", f"write {_quoted(pair)} as NAME=PATH, like taskId=job.id")
            if name not in _SPELLINGS:
                raise Invalid("field", f"{_quoted(name)} is none of {', '.join(FIELDS)}")
            if _SPELLINGS[name] in paths:
                raise Invalid("field", f"{name} is given twice")
            paths[_SPELLINGS[name]] = path
        return cls(paths, _zone(time_zone))

    def known_among(self, columns: list[str]) -> int:
        """How many of the paths lead into one of these columns."""
        row = dict.fromkeys(columns)
        return sum(_find(row, path) is not _ABSENT for path in self.paths.values())

    def refuse_slips(self, values: list[dict[str, Any]]) -> None:
        """A path that none of a file's first records has is a slip, not a gap."""
        for name, path in self.paths.items():
            if values and all(_find(value, path) is _ABSENT for value in values):
                there = safe_text(", ".join(_paths_in(values[0])[:_MOST_NAMES]), 600)
                problem = f"the file has no {_quoted(path)}. Its first record has: {there}"
                raise Invalid(name, problem)

    def record(self, value: Any, *, source: str, made_id: str, is_row: bool) -> Record:
        """The record, or Invalid. `made_id` serves where no path is given for `taskId`."""
        if not isinstance(value, dict):
            raise Invalid("record", "must be a JSON object")
        given = self._given(value)
        fields = {
            "taskId": _task_id(given.get("taskId", made_id)),
            "source": source,
            "workflow": given.get("workflow"),
            "subject": given.get("subject"),
            "originalPayload": given.get("originalPayload", value),
            "failureReason": {
                "errorCode": given.get("errorCode"),
                "errorMessage": _text(given.get("errorMessage")),
                "retryCount": given.get("retryCount"),
            },
            "executionTrace": {"completedSteps": _step_names(given.get("completedSteps"))},
            "enqueuedAt": self._time(given.get("enqueuedAt")),
        }
        if is_row:
            fields["originalPayload"] = _payload_in_cell(fields["originalPayload"])
        return records.read(fields)

    def _given(self, value: dict[str, Any]) -> dict[str, Any]:
        """The fields that this record has a value for."""
        given = {}
        for name, path in self.paths.items():
            part = _find(value, path)
            if part not in (_ABSENT, None, ""):
                given[name] = part
            elif name in ("taskId", "originalPayload"):
                raise Invalid(name, f"the record has nothing at {_quoted(path)}")
        return given

    def _time(self, given: Any) -> Any:
        """A number is left to the record, which tells seconds from milliseconds by their size."""
        if not isinstance(given, str) or _EPOCH.fullmatch(given):
            return given
        try:
            moment = datetime.fromisoformat(given.strip().upper().replace(" UTC", "Z"))
        except ValueError:
            problem = "is neither ISO 8601, like 2026-10-30T16:30:00Z, nor an epoch time"
            raise Invalid("enqueuedAt", f"{_quoted(given)} {problem}") from None
        if moment.tzinfo:
            return moment
        if self.time_zone is None:
            problem = "has no time zone; name one, like --time-zone UTC"
            raise Invalid("enqueuedAt", f"{_quoted(given)} {problem}")
        return moment.replace(tzinfo=self.time_zone)


def _zone(name: str) -> ZoneInfo | None:
    if not name:
        return None
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise Invalid("time zone", f"{_quoted(name)} is no name like Europe/Berlin") from None


def _find(value: Any, path: str) -> Any:
    if path == WHOLE_RECORD:
        return value
    if isinstance(value, dict) and path in value:
        return value[path]
    return _follow(value, _INDEX.sub(r".\1", path).split("."))


def _follow(value: Any, keys: list[str]) -> Any:
    """A path leads into JSON that is kept as text too, and a key may itself have dots."""
    if not keys:
        return value
    if value is None or value == "":
        return None
    members = _members(value)
    for length in range(len(keys), 0, -1):
        key = _key_among(members, ".".join(keys[:length]))
        if key is not None:
            return _follow(members[key], keys[length:])
    return _ABSENT


def _key_among(members: dict[str, Any], wanted: str) -> str | None:
    """The key itself, or else the only one that differs from it in letter case."""
    if wanted in members:
        return wanted
    alike = [key for key in members if key.lower() == wanted.lower()]
    if len(alike) == 1:
        return alike[0]
    return None


def _members(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = loads(value)
        except ValueError:
            return {}
    if isinstance(value, list):
        return {str(index): value[index] for index in range(-len(value), len(value))}
    if isinstance(value, dict):
        return value
    return {}


def _paths_in(value: dict[str, Any]) -> list[str]:
    """Those of its first two levels."""
    paths = []
    for key, part in value.items():
        if isinstance(part, dict) and part:
            paths += [f"{key}.{inner}" for inner in part]
        else:
            paths.append(key)
    return paths


def _task_id(given: Any) -> Any:
    if isinstance(given, str) and _ROUNDED.fullmatch(given):
        raise Invalid("taskId", f"{given} was rounded by a spreadsheet; use the original file")
    return given


def _text(given: Any) -> Any:
    if isinstance(given, dict | list):
        return dumps(given)
    return given


def _step_names(given: Any) -> Any:
    """A list, also as JSON in a cell, or names with a separator between them."""
    if not isinstance(given, str):
        return given
    if given.startswith(("[", "{")):
        return _parsed("completedSteps", given)
    return [name.strip() for name in re.split("[,;|\n]", given) if name.strip()] or None


def _payload_in_cell(given: Any) -> Any:
    """CSV has no types, so a cell that opens like a JSON object or array is read as one."""
    if isinstance(given, str) and given.startswith(("{", "[")):
        return _parsed("originalPayload", given)
    return given


def _parsed(name: str, text: str) -> Any:
    try:
        return loads(text)
    except ValueError as error:
        raise Invalid(name, str(error)) from None


def _quoted(text: str) -> str:
    return f"“{safe_text(text, 100)}”"
