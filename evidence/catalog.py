"""The tools and workflows that this deployment knows, from nixie.toml and its Python modules."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Protocol, TypeVar, cast
from urllib.parse import unquote, urlsplit

from django.utils.module_loading import import_string
from pydantic import ValidationError

from evidence import versions
from evidence.config import Config, config, config_path, in_the_file
from evidence.errors import ConfigError, Mistakes, each_problem, problems
from evidence.receipts import Rejected
from evidence.redaction import MASK, holds_mask, spellings
from evidence.tools.base import Limits, Tool
from evidence.tools.guarded import GuardedTool, ModelTurn
from evidence.tools.python import PythonTool
from evidence.tools.sources import PREFIX, Source
from evidence.tools.waits import WAITS
from evidence.values import has_unstorable_text

Function = TypeVar("Function", bound=Callable[..., Any])

# Imported on first use: a deployment loads only the libraries of the kinds that it has.
KINDS = {
    "smtp": "evidence.tools.smtp.SmtpTool",
    "email_api": "evidence.tools.email_api.EmailApiTool",
    "http": "evidence.tools.http.HttpTool",
    "llm": "evidence.tools.llm.LlmTool",
    "guarded": "evidence.tools.guarded.GuardedTool",
}
SOURCE_KINDS = {
    "webhook": "evidence.tools.sources.WebhookSource",
    "celery": "evidence.tools.sources.CelerySource",
}

python_tools: dict[str, PythonTool] = {}
python_workflows: dict[str, Callable[..., Any]] = {}
versioned_workflows: dict[str, dict[str, Callable[..., Any]]] = {}


def tool(name: str, **options: Any) -> Callable[[Function], Function]:
    """Declare a typed function as a tool. Options are those of a `[tools.NAME]` table."""

    def register(function: Function) -> Function:
        if name in python_tools:
            _refuse_second(f"tool {name!r}", python_tools[name].function, function)
        settings = {"provider": name} | options
        try:
            python_tools[name] = PythonTool.of(function, name=name, **settings)
        except ValidationError as error:
            raise ConfigError(f"@tool({name!r}): {problems(error)}") from None
        return function

    return register


def workflow(name: str, *, version: int | str | None = None) -> Callable[[Function], Function]:
    """Declare a function of `(run, input)` as a workflow. New runs take the highest `version`."""
    named = versions.name_of(version)

    def register(function: Function) -> Function:
        if named == versions.NONE:
            first = python_workflows.get(name)
            python_workflows[name] = function
        else:
            first = versioned_workflows.setdefault(name, {}).get(named)
            versioned_workflows[name][named] = function
        if first:
            _refuse_second(f"workflow {name!r} {named}".strip(), first, function)
        return function

    return register


def _refuse_second(what: str, first: Callable[..., Any], second: Callable[..., Any]) -> None:
    modules = {first.__module__, second.__module__}
    # The same function comes twice when its module is both run as a script and imported.
    same_module = len(modules) == 1 or "__main__" in modules
    if not same_module or first.__qualname__ != second.__qualname__:
        raise ConfigError(
            f"{what} is declared twice, in {first.__module__} and {second.__module__}"
        )


class NamesTool(Protocol):
    """A step, as far as the catalog needs to know it."""

    tool: Any
    declared: Any


@dataclass(frozen=True)
class Catalog:
    """Tools, workflows and providers' limits, by name. A source is a tool with a prefixed name."""

    tools: dict[str, Tool]
    workflows: dict[str, dict[str, Callable[..., Any]]]  # each by version, the oldest first
    providers: dict[str, Limits]
    settings: Config

    def source(self, name: str) -> Source | None:
        """The source that nixie.toml has under this name, if any."""
        return cast(Source | None, self.tools.get(PREFIX + name))

    def newest_version(self, workflow: str) -> str:
        """The one that a new run takes."""
        return next(reversed(self.workflows.get(workflow, {})), versions.NONE)

    def function_of(self, workflow: str, version: str) -> Callable[..., Any] | None:
        """The code of a run with this workflow and version, if it is deployed."""
        return versions.function_for(version, self.workflows.get(workflow, {}))

    def name_of(self, function: Callable[..., Any]) -> str | None:
        """The workflow that this function is declared as, if any."""
        for name, functions in self.workflows.items():
            if function in functions.values():
                return name
        return None

    def tool_of(self, step: NamesTool) -> Tool | None:
        """The step's tool. None if a worker should call it, and it has left the configuration."""
        if step.tool in WAITS:
            return WAITS[step.tool]
        if step.declared is None:
            return self.tools.get(step.tool)
        return self.guarded_tool(step.tool, step.declared)

    def guarded_tool(self, name: str, declared: dict[str, Any]) -> GuardedTool:
        """A tool as an agent declares it. What nixie.toml says of it wins."""
        configured = self.tools.get(name)
        if declared.get("turn"):
            configured = ModelTurn(name=name, provider=name, effect="none")
        elif not isinstance(configured, GuardedTool):
            configured = GuardedTool(name=name, provider=name)
        return configured.with_declaration(declared)

    def workers_call(self, name: str) -> bool:
        """Whether Nixie itself can make a call of this tool."""
        return name in self.tools and not isinstance(self.tools[name], GuardedTool)

    def workers_tools(self) -> list[Tool]:
        """The tools that a run may ask a worker to call."""
        return [tool for tool in self.tools.values() if not isinstance(tool, GuardedTool | Source)]

    def guarded_action(self, workflow: str | None, tool: Tool, payload: Any) -> Any:
        """The payload of a call that an agent makes itself, or Rejected."""
        if not isinstance(tool, ModelTurn):
            _check_scope(workflow, tool.name)
        if workflow is not None:
            _check_text(payload)
            _refuse_mask(tool, payload)
        return _normalised(tool, payload)

    def action(
        self, workflow: str | None, name: str, payload: Any, reported: bool = False
    ) -> tuple[Tool, Any]:
        """The tool and its normalised payload, or Rejected. An undo has no workflow.

        Reported work calls its source, and nothing else does.
        """
        is_source = name.startswith(PREFIX)
        if name not in self.tools or is_source != reported:
            raise Rejected(f"There is no tool named {name!r}.", code="unknown_tool")
        if not self.workers_call(name):
            only_there = f"{name!r} runs in an agent's own process, as an @effect."
            raise Rejected(only_there, code="unknown_tool")
        if not is_source:
            _check_scope(workflow, name)
        tool = self.tools[name]
        if workflow is not None and not is_source:
            _check_text(payload)
            _refuse_mask(tool, payload)
        return tool, _normalised(tool, payload)

    def check_secrets(self, only: list[str] | None = None) -> None:
        """Raise a ConfigError if a secret is missing or unusable. `only` names tools to check."""
        problems = []
        for name, tool in self.tools.items():
            if only is not None and name not in only:
                continue
            if unset := _unset(_table_of(tool), tool.secret_variables()):
                problems += unset
            elif problem := tool.secret_problem():
                problems.append(f"{_table_of(tool)}.{problem}")
        if only is None:
            problems += _unset("mail or alerts", self.settings.secret_variables())
        if problems:
            raise ConfigError(*in_the_file(*problems))

    def secret_values(self) -> list[str]:
        """Every secret that the environment holds for this deployment, in all its spellings."""
        variables = ["NIXIE_SECRET_KEY", *self.settings.secret_env]
        variables += self.settings.secret_variables()
        for tool in self.tools.values():
            variables += tool.secret_variables()
        values = [os.environ.get(variable, "") for variable in variables]
        for tool in self.tools.values():
            values += tool.encoded_secrets()
        for variable in ("DATABASE_URL", "NIXIE_BROKER_URL"):
            password = unquote(urlsplit(os.environ.get(variable, "")).password or "")
            # A development database is often called after its password, and so is much else.
            if len(password) > 8:
                values.append(password)
        return spellings(values)


def _check_text(payload: Any) -> None:
    """An undo is spared this: it is sent what its step's provider answered, whatever that was."""
    if has_unstorable_text(payload):
        raise Rejected("The payload holds \\u0000 or half of a surrogate pair.", code="schema")


def _refuse_mask(tool: Tool, payload: Any) -> None:
    if not tool.allow_masks and holds_mask(payload):
        advice = "If that is ordinary text, set allow_masks on the tool."
        raise Rejected(f"The payload holds {MASK} in place of a value. {advice}", code="masked")


def _normalised(tool: Tool, payload: Any) -> Any:
    try:
        return tool.normalise(payload)
    except ValidationError as error:
        raise Rejected(problems(error), code="schema") from None
    except Rejected:
        raise
    except Exception as error:  # a user's own validator may raise anything
        raise Rejected(str(error), code="schema") from None


def _check_scope(workflow: str | None, tool_name: str) -> None:
    scope = config().workflows.get(workflow or "")
    if scope and scope.tools is not None and tool_name not in scope.tools:
        raise Rejected(f"{workflow!r} may not use the tool {tool_name!r}.", code="out_of_scope")


def _table_of(tool: Tool) -> str:
    section = "sources" if isinstance(tool, Source) else "tools"
    return f"{section}.{tool.name}"


def _unset(place: str, variables: list[str]) -> list[str]:
    return [
        f"{place} needs the environment variable {variable}, which is not set"
        for variable in variables
        if not os.environ.get(variable)
    ]


@cache
def catalog() -> Catalog:
    """This deployment's catalog, built once. A ConfigError names the file and each setting."""
    mistakes = Mistakes()
    built = build_catalog(config(), mistakes)
    mistakes.raise_any()
    return built


def build_catalog(settings: Config, mistakes: Mistakes) -> Catalog:
    """The catalog without the tools that have a mistake."""
    found = Mistakes()
    _import_modules(settings.modules, found)
    all_modules_loaded = not found.lines
    tools: dict[str, Tool] = dict(python_tools)
    for name, table in settings.tools.items():
        if name in tools:
            found.add(f"tools.{name}: a Python tool has the same name")
        with found.noted():
            tools[name] = _configured(name, table, section="tools", kinds=KINDS)
    for name, table in settings.sources.items():
        with found.noted():
            tools[PREFIX + name] = _configured(name, table, section="sources", kinds=SOURCE_KINDS)
    if all_modules_loaded:  # or else any name may be that of a tool in the module that failed
        _check_references(tools, settings, found)
    built = Catalog(tools, _workflows(), _shared_limits(tools, found), settings)
    for tool in tools.values():
        tool.join(built)
    mistakes.add(*in_the_file(*found.lines))
    return built


def _workflows() -> dict[str, dict[str, Callable[..., Any]]]:
    workflows = {name: {versions.NONE: function} for name, function in python_workflows.items()}
    for name, functions in versioned_workflows.items():
        workflows[name] = workflows.get(name, {}) | versions.oldest_first(functions)
    return workflows


def _import_modules(modules: list[str], found: Mistakes) -> None:
    folder = str(config_path().resolve().parent)
    if modules and folder not in sys.path:
        sys.path.append(folder)
    for module in modules:
        try:
            import_module(module)
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            found.add(f"modules: cannot import {module!r}: {cause}")


def _configured(name: str, table: dict[str, Any], *, section: str, kinds: dict[str, str]) -> Tool:
    options = {"provider": name, **table, "name": name}
    kind = str(options.pop("kind", ""))
    if kind not in kinds:
        raise ConfigError(f"{section}.{name}.kind: must be one of {', '.join(kinds)}, not {kind!r}")
    try:
        return import_string(kinds[kind]).model_validate(options)
    except ValidationError as error:
        raise ConfigError(*each_problem(error, section, name)) from None


def _check_references(tools: dict[str, Tool], settings: Config, found: Mistakes) -> None:
    def require(place: str, names: list[str]) -> None:
        for name in names:
            if name not in tools and name not in settings.tools:
                found.add(f"{place}: there is no tool named {name!r}")

    for tool in tools.values():
        if tool.name in WAITS:
            raise ConfigError(f"tools.{tool.name}: Nixie uses this name itself")
        if isinstance(tool, GuardedTool):  # it may name a tool that only its agent declares
            continue
        if tool.approve_within and not tool.approve and tool.approve_if is None:
            raise ConfigError(f"tools.{tool.name}.approve_within: needs approve or approve_if")
        for setting, names in tool.other_tools().items():
            require(f"tools.{tool.name}.{setting}", names)
        if isinstance(tools.get(tool.compensate_with or ""), GuardedTool):
            found.add(
                f"tools.{tool.name}.compensate_with: a guarded tool undoes only guarded tools"
            )
    for workflow, scope in settings.workflows.items():
        require(f"workflows.{workflow}.tools", scope.tools or [])


def _shared_limits(tools: dict[str, Tool], found: Mistakes) -> dict[str, Limits]:
    """A limit set on any one tool holds for its whole provider."""
    shared: dict[str, dict[str, Any]] = {}
    for tool in tools.values():
        limits = shared.setdefault(tool.provider, {})
        for key in tool.model_fields_set & Limits.model_fields.keys():
            value = getattr(tool, key)
            if key in limits and limits[key] != value:
                found.add(
                    f"tools.{tool.name}.{key}: another tool of {tool.provider!r} sets another value"
                )
            limits[key] = value
    return {provider: Limits(**limits) for provider, limits in shared.items()}
