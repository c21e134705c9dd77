"""The routes under /api/v1, from their OpenAPI description."""

from collections import defaultdict

from dashboard.web.api import api
from tests.docs.reference.markdown import code, described

ROOT = "/api/v1"


def generate():
    openapi = api.get_openapi_schema(path_prefix=f"{ROOT}/")
    sections = defaultdict(list)
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path.removeprefix(ROOT)}"
            sections[operation["tags"][0]] += _route(route, operation, openapi)
    for tag, blocks in sections.items():
        yield f"## {tag.capitalize()}"
        yield from blocks


def _route(route, operation, openapi):
    yield f"### `{route}`"
    yield described(route, operation.get("description"))
    facts = []
    query = []
    for parameter in operation["parameters"]:
        schema = _resolved(parameter["schema"], openapi)
        if parameter["in"] == "query":
            query.append(_name(parameter["name"], required=parameter["required"]))
        elif "enum" in schema:
            facts.append(f"`{parameter['name']}` is one of: {_listed(map(code, schema['enum']))}")
    if query:
        facts.append(f"Query: {_listed(query)}")
    if fields := _fields(operation.get("requestBody", {}), openapi, mark_required=True):
        facts.append(f"Body: {fields}")
    statuses = defaultdict(list)
    for status, response in operation["responses"].items():
        statuses[_fields(response, openapi)].append(str(status))
    for fields, alike in statuses.items():
        facts.append(f"Answer {' or '.join(alike)}: {fields}".removesuffix(": "))
    yield "\n".join(f"- {fact}" for fact in facts)


def _fields(message, openapi, *, mark_required=False):
    """The names at the top of a body."""
    schema = message.get("content", {}).get("application/json", {}).get("schema", {})
    shapes = []
    for choice in schema.get("anyOf", [schema]):
        shape = _resolved(choice, openapi)
        required = shape.get("required", []) if mark_required else []
        if names := shape.get("properties"):
            shapes.append(_listed(_name(name, required=name in required) for name in names))
    return "; or ".join(shapes)


def _resolved(schema, openapi):
    if "$ref" in schema:
        return openapi["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return schema


def _name(name, *, required):
    return f"**`{name}`**" if required else code(name)


def _listed(names):
    return ", ".join(names)
