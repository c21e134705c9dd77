"""The public Python names, read from their source so that no framework is imported."""

import griffe

from tests.docs.blocks import ROOT
from tests.docs.reference.markdown import code, described

SERVER = ["evidence", "evidence.testing"]
CLIENT = [
    "nixie_client",
    "nixie_client.testing",
    "nixie_client.celery",
    "nixie_client.pydantic_ai",
    "nixie_client.langchain",
    "nixie_client.langgraph",
    "nixie_client.openai_agents",
]
# Classes whose other methods are for Nixie itself, or for a framework.
ONLY_MEMBERS = {
    "Guard": [],
    "GuardedModel": [],
    "GuardedRun": ["step", "sleep", "asleep", "wait_for", "await_for", "pause"],
    "WorkflowRun": ["step", "sleep", "wait_for"],
}
MADE_BY_NIXIE = {"GuardedRun"}
WIDTH = 88


def server():
    package = _load("evidence")
    yield from _modules(package, SERVER)
    yield "## A workflow's `run`"
    yield "A workflow's function is given this as its first argument."
    for member in _members(package["engine.workflows.WorkflowRun"]):
        yield from _entry(member, f"run.{member.name}", level=3)


def client():
    yield from _modules(_load("nixie_client"), CLIENT)


def _load(name):
    return griffe.load(name, search_paths=[ROOT, ROOT / "client"], allow_inspection=False)


def _modules(package, paths):
    for path in paths:
        module = package.modules_collection[path]
        assert module.exports, f"{path} does not say in __all__ what is public."
        yield f"## `{path}`"
        for name in module.exports:
            if not module[name].is_attribute:  # a constant has no docstring
                yield from _entry(module[name], name, level=3)


def _entry(thing, name, *, level):
    yield f"{'#' * level} `{name}`"
    if signature := _signature(thing, name):
        yield f"```python\n{signature}\n```"
    described(thing.path, thing.docstring and thing.docstring.value)
    yield thing.docstring.value
    if not thing.is_class:
        return
    if parents := [base.name for base in thing.bases if _is_exception(base)]:
        yield f"It is a kind of {' and '.join(map(code, parents))}."
    for member in _members(thing):
        yield from _entry(member, f"{name}.{member.name}", level=level + 1)


def _is_exception(base):
    is_internal = str(base) == "ToolError"
    return str(base).endswith(("Error", "Exception")) and not is_internal


def _members(owner):
    for name in ONLY_MEMBERS.get(owner.name, owner.members):
        member = owner[name]
        if not name.startswith("_") and (member.is_function or "property" in member.labels):
            yield member


def _signature(thing, name):
    if thing.is_attribute:
        return f"{name}: {thing.annotation}"
    if thing.is_function:
        prefix = "async " if "async" in thing.labels else ""
        return _call(prefix + name, thing.parameters, f" -> {thing.returns}")
    if name in MADE_BY_NIXIE:
        return ""
    if thing.parameters:
        return _call(name, thing.parameters)
    fields = [field for field in thing.attributes.values() if field.annotation]
    return "\n".join(f"{field.name}: {field.annotation}" for field in fields)


def _call(name, parameters, result=""):
    parts = list(_parameters(parameters))
    line = f"{name}({', '.join(parts)}){result}"
    if len(line) <= WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])


def _parameters(parameters):
    kinds = griffe.ParameterKind
    stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}
    keywords_began = False
    for parameter in parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind == kinds.keyword_only and not keywords_began:
            yield "*"
        keywords_began = parameter.kind in (kinds.keyword_only, kinds.var_positional)
        text = f"{stars.get(parameter.kind, '')}{parameter.name}: {parameter.annotation}"
        if parameter.default and parameter.kind not in stars:
            text += f" = {parameter.default}"
        yield text
