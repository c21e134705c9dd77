"""An AMQP message's properties as JSON, and back, with the type of each header kept.

The AMQP libraries read every width of integer as `int` and write it back in a width of their own,
which breaks a consumer that expects a Long. They also raise on a time or a text that they cannot
convert, so that one message would stop a queue.

A string, a boolean, null, a list and a table are themselves, an integer is a signed 64-bit one and
a float is a double. Any other value is an object with one key, which names its type.
"""

import base64
import math
import struct
from io import BytesIO
from typing import Any

DEEPEST = 24

# In the order of their flags, each with its struct format, or "text" or "table"
_PROPERTIES = {
    "content_type": "text",
    "content_encoding": "text",
    "headers": "table",
    "delivery_mode": ">B",
    "priority": ">B",
    "correlation_id": "text",
    "reply_to": "text",
    "expiration": "text",
    "message_id": "text",
    "timestamp": ">Q",
    "type": "text",
    "user_id": "text",
    "app_id": "text",
    "cluster_id": "text",
}
_FIRST_FLAG = 0x8000
# By name: the type's letter in RabbitMQ's dialect, and its struct format
_NUMBERS = {
    "$int8": (b"b", ">b"),
    "$uint8": (b"B", ">B"),
    "$int16": (b"s", ">h"),
    "$uint16": (b"u", ">H"),
    "$int32": (b"I", ">i"),
    "$uint32": (b"i", ">I"),
    "$int64": (b"l", ">q"),
    "$timestamp": (b"T", ">Q"),
    "$float": (b"f", ">f"),
    "$double": (b"d", ">d"),
}
_NUMBER_NAMES = {letter: name for name, (letter, _) in _NUMBERS.items()} | {b"L": "$int64"}
_FLOATS = ("$float", "$double")
_TYPE_NAMES = {*_NUMBERS, "$bytes", "$decimal", "$table"}
_SHORT, _LONG = ">B", ">I"  # the formats of a length


def decode(encoded: bytes) -> dict[str, Any]:
    """The properties in a content header, from its flags on. Raises ValueError."""
    stream = BytesIO(encoded)
    properties: dict[str, Any] = {}
    try:
        flags = _read_number(stream, ">H")
        for place, (name, layout) in enumerate(_PROPERTIES.items()):
            if flags & (_FIRST_FLAG >> place):
                properties[name] = _read_property(stream, layout)
    except struct.error:
        raise ValueError("they end too early") from None
    return properties


def encode(properties: dict[str, Any]) -> bytes:
    """The reverse of `decode`. A ValueError names the property that AMQP cannot carry."""
    if unknown := properties.keys() - _PROPERTIES.keys():
        raise ValueError(f"AMQP has no property {min(unknown)!r}")
    flags = 0
    encoded = b""
    for place, (name, layout) in enumerate(_PROPERTIES.items()):
        if properties.get(name) is None:
            continue
        flags |= _FIRST_FLAG >> place
        try:
            encoded += _property(properties[name], layout)
        except (struct.error, ValueError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(f"{name}: a value does not fit its AMQP type ({error})") from None
    return struct.pack(">H", flags) + encoded


def untyped(value: Any) -> Any:
    """A header's value without the names of its types, as the management API shows it."""
    if _type_name(value):
        [value] = value.values()
    if isinstance(value, dict):
        return {name: untyped(part) for name, part in value.items()}
    if isinstance(value, list):
        return [untyped(part) for part in value]
    return value


def deaths(headers: dict[str, Any]) -> list[dict[str, Any]]:
    """The entries of `x-death` that name a queue, the newest first."""
    entries = untyped(headers.get("x-death"))
    if not isinstance(entries, list):
        return []
    tables = [entry for entry in entries if isinstance(entry, dict)]
    return [entry for entry in tables if isinstance(entry.get("queue"), str)]


def _type_name(value: Any) -> str:
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= _TYPE_NAMES:
        return next(iter(value))
    return ""


# Reading


def _read_number(stream: BytesIO, layout: str) -> Any:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))[0]


def _read_bytes(stream: BytesIO, length_layout: str) -> bytes:
    return stream.read(_read_number(stream, length_layout))


def _read_text(stream: BytesIO, length_layout: str) -> str:
    return _read_bytes(stream, length_layout).decode(errors="surrogateescape")


def _read_property(stream: BytesIO, layout: str) -> Any:
    if layout == "text":
        return _read_text(stream, _SHORT)
    if layout == "table":
        return _read_table(stream, depth=0)
    return _read_number(stream, layout)


def _read_table(stream: BytesIO, depth: int) -> dict[str, Any]:
    content = _read_bytes(stream, _LONG)
    inner = BytesIO(content)
    table = {}
    while inner.tell() < len(content):
        name = _read_text(inner, _SHORT)
        table[name] = _read_value(inner, depth + 1)
    return table


def _read_list(stream: BytesIO, depth: int) -> list[Any]:
    content = _read_bytes(stream, _LONG)
    inner = BytesIO(content)
    values = []
    while inner.tell() < len(content):
        values.append(_read_value(inner, depth + 1))
    return values


def _read_value(stream: BytesIO, depth: int) -> Any:
    if depth > DEEPEST:
        raise ValueError(f"a header is nested more than {DEEPEST} levels deep")
    letter = stream.read(1)
    if letter in _NUMBER_NAMES:
        return _read_typed_number(stream, _NUMBER_NAMES[letter])
    match letter:
        case b"S":
            return _read_text(stream, _LONG)
        case b"t":
            return bool(_read_number(stream, ">B"))
        case b"V":
            return None
        case b"A":
            return _read_list(stream, depth)
        case b"F":
            table = _read_table(stream, depth)
            return {"$table": table} if _type_name(table) else table
        case b"x":
            return {"$bytes": base64.b64encode(_read_bytes(stream, _LONG)).decode()}
        case b"D":
            places = _read_number(stream, ">B")
            return {"$decimal": {"digits": _read_number(stream, ">i"), "places": places}}
    raise ValueError(f"a header has the unknown type {letter!r}")


def _read_typed_number(stream: BytesIO, name: str) -> Any:
    number = _read_number(stream, _NUMBERS[name][1])
    if not math.isfinite(number):
        return {name: str(number)}
    if name in ("$int64", "$double"):
        return number
    return {name: number}


# Writing


def _sized(content: bytes, length_layout: str) -> bytes:
    return struct.pack(length_layout, len(content)) + content


def _text(text: str, length_layout: str) -> bytes:
    return _sized(text.encode(errors="surrogateescape"), length_layout)


def _property(value: Any, layout: str) -> bytes:
    if layout == "text":
        return _text(value, _SHORT)
    if layout == "table":
        return _table(value)
    return struct.pack(layout, value)


def _table(table: dict[str, Any]) -> bytes:
    entries = [_text(name, _SHORT) + _value(value) for name, value in table.items()]
    return _sized(b"".join(entries), _LONG)


def _value(value: Any) -> bytes:
    if name := _type_name(value):
        return _typed_value(name, value[name])
    match value:
        case None:
            return b"V"
        case bool():
            return b"t" + bytes([value])
        case int():
            return _typed_value("$int64", value)
        case float():
            return _typed_value("$double", value)
        case str():
            return b"S" + _text(value, _LONG)
        case list():
            return b"A" + _sized(b"".join(map(_value, value)), _LONG)
    return _typed_value("$table", value)


def _typed_value(name: str, value: Any) -> bytes:
    if name == "$table":
        return b"F" + _table(value)
    if name == "$bytes":
        return b"x" + _sized(base64.b64decode(value, validate=True), _LONG)
    if name == "$decimal":
        return b"D" + struct.pack(">Bi", value.get("places"), value.get("digits"))
    letter, layout = _NUMBERS[name]
    if name in _FLOATS:
        value = float(value)  # infinity is written as a text
    return letter + struct.pack(layout, value)
