"""The tools and workflows that this deployment knows, from nixie.toml and its Python modules."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, cast

from django.utils.module_loading import import_string
from pydantic import ValidationError

from evidence.config import config, config_path
from evidence.errors import ConfigError, problems
from evidence.receipts import Rejected
from evidence.tools.base import Limits, Tool
from evidence.tools.python import PythonTool
from evidence.tools.sources import PREFIX, Source
from evidence.values import has_unstorable_text

Function = TypeVar("Function", bound=Callable[..., Any])

# Imported on first use: a deployment without models never loads the openai SDK.
KINDS = {
    "smtp": "evidence.tools.smtp.SmtpTool",
    "email_api": "evidence.tools.email_api.EmailApiTool",
    "http": "evidence.tools.http.HttpTool",
    "llm": "evidence.tools.llm.LlmTool",
}
SOURCE_KINDS = {
    "webhook": "evidence.tools.sources.WebhookSource",
    "celery": "evidence.tools.sources.CelerySource",
}

python_tools: dict[str, PythonTool] = {}
python_workflows: dict[str, Callable[..., Any]] = {}


def tool(name: str, **options: Any) -> Callable[[Function], Function]:
    """Declare a typed function as a tool. Options are those of a `[tools.NAME]` table."""

    def register(function: Function) -> Function:
        if name in python_tools:
            _refuse_second(f"tool {name!r}", python_tools[name].function, function)
        try:
            python_tools[name] = PythonTool.of(function, name=name, **{"provider": name} | options)
        except ValidationError as error:
            raise ConfigError(f"@tool({name!r}): {problems(error)}") from None
        return function

    return register


def workflow(name: str) -> Callable[[Function], Function]:
    """Declare a function of `(run, input)` as a workflow."""

    def register(function: Function) -> Function:
        if name in python_workflows:
            _refuse_second(f"workflow {name!r}", python_workflows[name], function)
        python_workflows[name] = function
        return function

    return register


def _refuse_second(what: str, first: Callable[..., Any], second: Callable[..., Any]) -> None:
    # The same function comes twice when its module is both run as a script and imported.
    if first.__qualname__ != second.__qualname__ or (
        first.__module__ != second.__module__
        and "__main__" not in (first.__module__, second.__module__)
    ):
        raise ConfigError(
            f"{what} is declared twice, in {first.__module__} and {second.__module__}"
        )


@dataclass(frozen=True)
class Catalog:
    tools: dict[str, Tool]
    workflows: dict[str, Callable[..., Any]]
    providers: dict[str, Limits]

    def source(self, name: str) -> Source | None:
        return cast(Source | None, self.tools.get(PREFIX + name))

    def action(
        self, workflow: str | None, name: str, payload: Any, reported: bool = False
    ) -> tuple[Tool, Any]:
        """The tool and its normalised payload, or Rejected. No workflow means no scope.

        Reported work calls its source, and nothing else does."""
        if name not in self.tools or name.startswith(PREFIX) != reported:
            raise Rejected(f"There is no tool named {name!r}.", code="unknown_tool")
        scope = config().workflows.get(workflow or "")
        if scope and not reported and name not in scope.tools:
            raise Rejected(f"{workflow!r} may not use the tool {name!r}.", code="out_of_scope")
        try:
            if not reported and has_unstorable_text(payload):
                raise ValueError("The payload holds \\u0000 or half of a surrogate pair.")
            return self.tools[name], self.tools[name].normalise(payload)
        except ValidationError as error:
            raise Rejected(problems(error), code="schema") from None
        except Rejected:
            raise
        except Exception as error:  # a user's own validator may raise anything
            raise Rejected(str(error), code="schema") from None

    def check_secrets(self, only: list[str] | None = None) -> None:
        places = {
            f"{'sources' if isinstance(tool, Source) else 'tools'}.{tool.name}": tool
            for name, tool in self.tools.items()
            if only is None or name in only
        }
        needs = {place: tool.secret_variables() for place, tool in places.items()}
        needs |= {"mail or alerts": config().secret_variables() if only is None else []}
        for place, variables in needs.items():
            for variable in variables:
                if not os.environ.get(variable):
                    raise ConfigError(
                        f"{config_path()}: {place} needs the environment variable "
                        f"{variable}, which is not set"
                    )
        for place, tool in places.items():
            if problem := tool.secret_problem():
                raise ConfigError(f"{config_path()}: {place}.{problem}")


@cache
def catalog() -> Catalog:
    try:
        _import_modules()
        tools: dict[str, Tool] = dict(python_tools)
        for name, table in config().tools.items():
            if name in tools:
                raise ConfigError(f"tools.{name}: a Python tool has the same name")
            tools[name] = _configured("tools", KINDS, name, table)
        for name, table in config().sources.items():
            tools[PREFIX + name] = _configured("sources", SOURCE_KINDS, name, table)
        _check_references(tools)
        return Catalog(tools, dict(python_workflows), _shared_limits(tools))
    except ConfigError as error:
        raise ConfigError(
            f"{config_path()}: {str(error).removeprefix(f'{config_path()}: ')}"
        ) from None


def _import_modules() -> None:
    folder = str(config_path().resolve().parent)
    if config().modules and folder not in sys.path:
        sys.path.append(folder)
    for module in config().modules:
        try:
            import_module(module)
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise ConfigError(f"modules: cannot import {module!r}: {cause}") from None


def _configured(section: str, kinds: dict[str, str], name: str, table: dict[str, Any]) -> Tool:
    options = {"provider": name, **table, "name": name}
    kind = str(options.pop("kind", ""))
    if kind not in kinds:
        raise ConfigError(f"{section}.{name}.kind: must be one of {', '.join(kinds)}, not {kind!r}")
    try:
        return import_string(kinds[kind]).model_validate(options)
    except ValidationError as error:
        raise ConfigError(problems(error, section, name)) from None


def _check_references(tools: dict[str, Tool]) -> None:
    named = [
        (f"tools.{tool.name}.{setting}", name)
        for tool in tools.values()
        for setting, names in tool.other_tools().items()
        for name in names
    ]
    for workflow, scope in config().workflows.items():
        named += [(f"workflows.{workflow}.tools", name) for name in scope.tools]
    for place, name in named:
        if name not in tools:
            raise ConfigError(f"{place}: there is no tool named {name!r}")


def _shared_limits(tools: dict[str, Tool]) -> dict[str, Limits]:
    """A limit set on any one tool holds for its whole provider."""
    shared: dict[str, dict[str, Any]] = {}
    for tool in tools.values():
        limits = shared.setdefault(tool.provider, {})
        for key in tool.model_fields_set & Limits.model_fields.keys():
            if limits.setdefault(key, getattr(tool, key)) != getattr(tool, key):
                raise ConfigError(
                    f"tools.{tool.name}.{key}: another tool of {tool.provider!r} sets another value"
                )
    return {provider: Limits(**limits) for provider, limits in shared.items()}
