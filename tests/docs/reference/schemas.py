"""Says in words what a key of nixie.toml takes, given its JSON Schema."""

import json

from evidence.tools.base import YEAR
from tests.docs.reference.markdown import code


def literal(value):
    return code(json.dumps(value))


def type_of(schema):
    if "$ref" in schema:
        return "table"
    if "const" in schema:
        return literal(schema["const"])
    if "enum" in schema:
        return ", ".join(map(literal, schema["enum"]))
    if "anyOf" in schema:
        choices = [choice for choice in schema["anyOf"] if choice.get("type") != "null"]
        return " or ".join(type_of(choice) for choice in choices)
    match schema["type"]:
        case "array":
            return f"list of {schema['items']['type']}s{_bounds(schema['items'])}"
        case "object":
            return "table"
        case "number" if schema.get("maximum") == YEAR:
            return "seconds"
        case "number" | "integer":
            return schema["type"] + _bounds(schema)
    return schema["type"]


def _bounds(schema):
    words = {"exclusiveMinimum": "over", "minimum": "from", "maximum": "up to"}
    bounds = [f" {word} {_number(schema[key])}" for key, word in words.items() if key in schema]
    return "".join(bounds)


def _number(value):
    return f"{value:,.6f}".rstrip("0").removesuffix(".")
