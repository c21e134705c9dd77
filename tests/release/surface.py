"""Prints, as JSON, all that other people's code and files can name, and the facts about each.

surface.json is this listing for the release; make_backup.py says how it was made.
"""

import argparse
import dataclasses
import inspect
import json
import os
import re
from importlib import import_module
from importlib.util import find_spec

import django
from django.core.management import BaseCommand, get_commands, load_command_class
from django.test import Client
from django.urls import URLResolver, get_resolver
from django.utils.module_loading import import_string

REQUIRES = "requires "


def routes(resolver, prefix="/"):
    for entry in resolver.url_patterns:
        route = prefix + str(entry.pattern)
        if isinstance(entry, URLResolver):
            yield from routes(entry, route)
        elif "plotly" not in route:  # its address holds the library's version
            # What a view calls its argument is no part of the address.
            yield "route " + re.sub(r"<(\w+:)?\w+>", r"<\1>", route), []


def fields(schema, definitions, path=""):
    """The dotted path and the schema of a JSON Schema's value, and of each value inside it."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield path, schema
    for choice in schema.get("anyOf", []):
        yield from fields(choice, definitions, path)
    for name, field in schema.get("properties", {}).items():
        yield from fields(field, definitions, f"{path}.{name}")
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from fields(inner, definitions, f"{path}.*")


def shapes(subject, schema, definitions, *, is_input):
    for path, field in fields(schema, definitions):
        facts = [f"may be {value}" for value in field.get("enum", [])]
        if "type" in field:
            facts.append(f"may be of type {field['type']}")
        if is_input:
            facts += [REQUIRES + name for name in field.get("required", [])]
        yield f"{subject} {path}".strip(), facts


def operations():
    document = Client(SERVER_NAME="localhost").get("/api/v1/openapi.json").json()
    definitions = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            name = f"api {method.upper()} {path}"
            parameters = operation.get("parameters", [])
            yield name, [REQUIRES + given["name"] for given in parameters if given["required"]]
            for given in parameters:
                subject = f"{name} {given['in']} {given['name']}"
                yield from shapes(subject, given["schema"], definitions, is_input=True)
            bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
            for part, body in bodies.items():
                for content in body.get("content", {}).values():
                    is_input = part == "request"
                    yield from shapes(
                        f"{name} {part}", content["schema"], definitions, is_input=is_input
                    )


def flags(name, parser, inherited=()):
    for action in parser._actions:
        spellings = action.option_strings or [action.dest]
        if set(spellings) & set(inherited):
            continue
        yield name, [f"takes {spelling}" for spelling in spellings]
        if action.required:
            yield name, [REQUIRES + spellings[-1]]
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield f"{name} {word}", []
                yield from flags(f"{name} {word}", subparser, inherited)
        elif action.choices:
            yield name, [f"takes {spellings[-1]} {choice}" for choice in action.choices]


def commands():
    djangos_own = BaseCommand().create_parser("nixie", "")
    inherited = [flag for action in djangos_own._actions for flag in action.option_strings]
    apps = {name: app for name, app in get_commands().items() if app.startswith("dashboard")}
    for name, app in apps.items():
        parser = load_command_class(app, name).create_parser("nixie", name)
        yield f"command {name}", []
        yield from flags(f"command {name}", parser, inherited)


def celery_tasks():
    in_the_release = find_spec("dashboard.worker") is None
    app = import_string("dashboard.celery.app" if in_the_release else "dashboard.worker.app.app")
    yield f"celery queue {app.conf.task_default_queue}", []
    for name, task in app.tasks.items():
        if not name.startswith("celery."):
            yield from signature(f"celery task {name}", task.run)


def config_keys():
    from evidence.catalog import KINDS, SOURCE_KINDS
    from evidence.config import Config

    tables = {"nixie.toml": Config}
    for section, kinds in {"tools": KINDS, "sources": SOURCE_KINDS}.items():
        for kind, model in kinds.items():
            tables[f"nixie.toml {section} of kind {kind}"] = import_string(model)
    for name, model in tables.items():
        schema = model.model_json_schema()
        yield from shapes(name, schema, schema.get("$defs", {}), is_input=True)


def signature(name, function):
    yield name, []
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield name, [f"takes {parameter.kind.description} arguments"]
            continue
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield name, [f"takes {parameter.name} by name"]
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield name, [f"takes {parameter.name} in place {place}"]
        if parameter.default is parameter.empty:
            yield name, [REQUIRES + parameter.name]
        else:
            yield name, [f"defaults {parameter.name} to {parameter.default!r}"]


def members(name, exported):
    yield name, [f"has {field}" for field in getattr(exported, "__annotations__", {})]
    yield name, [f"is a {base.__name__}" for base in exported.__mro__[1:]]
    for member, value in inspect.getmembers(exported):
        if member.startswith("_") and member not in ("__init__", "__enter__"):
            continue
        if member == "__init__" and dataclasses.is_dataclass(exported):  # only Nixie makes one
            continue
        if inspect.isfunction(value):
            yield from signature(f"{name}.{member}", value)
        elif isinstance(value, property):
            yield name, [f"has {member}"]


def exports():
    modules = {
        "evidence": import_module("evidence").__all__,
        "nixie_client": import_module("nixie_client").__all__,
        "nixie_client.celery": ["report_failures", "step"],
    }
    for module, names in modules.items():
        for name in names:
            exported = import_string(f"{module}.{name}")
            describe = members if inspect.isclass(exported) else signature
            yield from describe(f"python {module}.{name}", exported)


def surface():
    listing = {}
    parts = [
        routes(get_resolver()),
        operations(),
        commands(),
        celery_tasks(),
        config_keys(),
        exports(),
    ]
    for part in parts:
        for subject, facts in part:
            listing.setdefault(subject, set()).update(facts)
    return listing


if __name__ == "__main__":
    os.environ["NIXIE_SECRET_KEY"] = "only-for-this-listing"
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.demo.settings"  # all, and the demo's too
    django.setup()
    lines = [
        f"{json.dumps(name)}: {json.dumps(sorted(facts))}" for name, facts in surface().items()
    ]
    print("{", ",\n".join(sorted(lines)), "}", sep="\n")
