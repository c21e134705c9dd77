"""Settings that point into JSON: a path such as `ticket.id`, and a pattern that JSON may fit."""

from typing import Any

ANY = "<any>"  # in a pattern: the field has a value
NONE = "<none>"  # it is missing, null, false or empty


def value_at(value: Any, path: str) -> Any:
    """What the path leads to, or None. A number in it counts into a list."""
    if isinstance(value, dict) and path in value:  # a name may hold a full stop
        return value[path]
    for name in path.split("."):
        if isinstance(value, dict):
            value = value.get(name)
        elif isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            return None
    return value


def with_value(fields: Any, path: str, value: Any) -> dict[str, Any]:
    """A copy of an object with the value at the path, or a ValueError if that place is taken."""
    name, _, rest = path.partition(".")
    if not isinstance(fields, dict) or (not rest and name in fields):
        raise ValueError("its place is taken")
    if rest:
        value = with_value(fields.get(name, {}), rest, value)
    return fields | {name: value}


def fits(value: Any, pattern: Any) -> bool:
    """A table wants each of its fields to fit, and a list any one of its items."""
    if isinstance(pattern, dict):
        return all(fits(value_at(value, path), part) for path, part in pattern.items())
    if isinstance(pattern, list):
        return value == pattern or any(fits(value, choice) for choice in pattern)
    if pattern == ANY:
        return not _is_empty(value)
    if pattern == NONE:
        return _is_empty(value)
    return value == pattern


def _is_empty(value: Any) -> bool:
    """Many servers write "" or false where they have nothing to say. Zero is a value."""
    return value is False or value in (None, "", [], {})
