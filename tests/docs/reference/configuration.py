"""The keys of nixie.toml, from the pydantic models that read it."""

from typing import NamedTuple, get_args, get_origin

from django.utils.module_loading import import_string
from pydantic import BaseModel

from evidence.catalog import KINDS, SOURCE_KINDS
from evidence.config import Config
from evidence.tools.base import Tool
from evidence.tools.sources.base import Source
from tests.docs.reference.markdown import code, codes, described, table
from tests.docs.reference.schemas import literal, type_of

TOOLS = {kind: import_string(path) for kind, path in KINDS.items()}
SOURCES = {kind: import_string(path) for kind, path in SOURCE_KINDS.items()}
# The tables that others build on, each with a link to its section.
BASES = {
    Tool: "[every tool](#toolsname)",
    Source: "[every source](#sourcesname)",
    **{model: f"[an `{kind}` tool](#{kind}-tools)" for kind, model in TOOLS.items()},
}


class Row(NamedTuple):
    key: str
    type: str
    default: str
    meaning: str


def generate():
    yield "## The top level"
    yield from _keys(Config)
    yield from _tables_in(Config)

    yield "## `[tools.NAME]`"
    yield f"Each tool has a `kind`, which is one of {codes(TOOLS)}. All kinds take these keys."
    yield from _keys(Tool)
    yield from _kinds(TOOLS, "tools")

    yield "## `[sources.NAME]`"
    yield f"Each source has a `kind`, which is one of {codes(SOURCES)}."
    yield from _keys(Source)
    yield from _kinds(SOURCES, "sources")


def _tables_in(model, prefix=""):
    for key, field in model.model_fields.items():
        name = prefix + key
        if get_origin(field.annotation) is dict:
            name += ".NAME"
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                yield f"## `[{name}]`"
                yield described(name, inner.__doc__)
                yield from _keys(inner)
                yield from _tables_in(inner, f"{name}.")


def _kinds(kinds, noun):
    for kind, model in kinds.items():
        yield f"### `{kind}` {noun}"
        yield described(kind, model.__doc__)
        yield from _keys(model)


def _keys(model):
    """The model's keys, without those that it has unchanged from another section."""
    bases = [base for base in model.__mro__[1:] if base in BASES]
    if bases:
        yield f"It takes the keys of {', of '.join(BASES[base] for base in bases)}, and these."
    inherited = [row for base in bases for row in _rows(base)]
    rows = []
    fixed = []
    for row in _rows(model):
        if row in inherited:
            continue
        if row.type == "null":
            fixed.append(f"{row.key} cannot be set.")
        elif row.type == row.default:
            fixed.append(f"{row.key} is always {row.default}.")
        else:
            rows.append(row)
    yield table([name.capitalize() for name in Row._fields], rows)
    if fixed:
        yield " ".join(fixed)


def _rows(model):
    properties = model.model_json_schema()["properties"]
    for key, field in model.model_fields.items():
        if key == "name" and issubclass(model, Tool):  # that of its table
            continue
        meaning = described(f"{model.__name__}.{key}", _description(model, key))
        yield Row(code(key), type_of(properties[key]), _default(key, field), meaning)


def _description(model, key):
    """A subclass that only changes a default keeps its parent's words."""
    for parent in model.__mro__:
        field = getattr(parent, "model_fields", {}).get(key)
        if field and field.description:
            return field.description
    return None


def _default(key, field):
    if field.is_required():
        return "its name" if key == "provider" else "required"
    if field.default_factory or isinstance(field.default, BaseModel):
        return ""
    if field.default in (None, "", [], {}):
        return ""
    if isinstance(field.default, dict) and "properties" in field.default:
        return "built in"
    return literal(field.default)
