"""The tools and workflows that this deployment knows, from nixie.toml and its Python modules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, TypeVar, cast

from pydantic import ValidationError

from evidence import versions
from evidence.catalog import loading, payloads, secrets
from evidence.config import Config, config, in_the_file
from evidence.context.urls import web_url
from evidence.errors import ConfigError, Mistakes, problems
from evidence.receipts import Rejected
from evidence.tools.base import Limits, Tool
from evidence.tools.guarded import GuardedTool, ModelTurn
from evidence.tools.python import PythonTool
from evidence.tools.sources.base import PREFIX, Source
from evidence.tools.sources.queues import QueueSource
from evidence.tools.waits import WAITS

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
    "webhook": "evidence.tools.sources.webhook.WebhookSource",
    "celery": "evidence.tools.sources.celery.CelerySource",
    "sqs": "evidence.tools.sources.sqs.SqsSource",
    "rabbitmq": "evidence.tools.sources.rabbitmq.RabbitMqSource",
}

python_tools: dict[str, PythonTool] = {}
python_workflows: dict[str, Callable[..., Any]] = {}
versioned_workflows: dict[str, dict[str, Callable[..., Any]]] = {}
workflow_runbooks: dict[str, str] = {}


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


def workflow(
    name: str, *, version: int | str | None = None, runbook: str | None = None
) -> Callable[[Function], Function]:
    """Declare a function of `(run, input)` as a workflow. New runs take the highest `version`.

    `runbook` is the web address of what to do when it fails. All its versions share one.
    """
    named = versions.name_of(version)
    if runbook is not None:
        try:
            workflow_runbooks[name] = web_url(str(runbook))
        except ValueError as error:
            raise ConfigError(f"@workflow({name!r}): runbook: {error}") from None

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

    def queue_sources(self) -> list[QueueSource]:
        """The sources whose dead-letter queues are drained."""
        return [tool for tool in self.tools.values() if isinstance(tool, QueueSource)]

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

    def runbook_of(self, workflow: str) -> str | None:
        """The workflow's runbook. What nixie.toml says wins over its code."""
        table = self.settings.workflows.get(workflow)
        if table and table.runbook:
            return table.runbook
        return workflow_runbooks.get(workflow)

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
            payloads.check_scope(workflow, tool.name)
        if workflow is not None:
            payloads.check_text(payload)
            payloads.refuse_mask(tool, payload)
        return payloads.normalised(tool, payload)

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
            payloads.check_scope(workflow, name)
        tool = self.tools[name]
        if workflow is not None and not is_source:
            payloads.check_text(payload)
            payloads.refuse_mask(tool, payload)
        return tool, payloads.normalised(tool, payload)

    def check_secrets(self, only: list[str] | None = None) -> None:
        """Raise a ConfigError if a secret is missing or unusable. `only` names tools to check."""
        secrets.check(self.tools, self.settings, only)

    def secret_values(self) -> list[str]:
        """Every secret that the environment holds for this deployment, in all its spellings."""
        return secrets.values(self.tools, self.settings)


@cache
def catalog() -> Catalog:
    """This deployment's catalog, built once. A ConfigError names the file and each setting."""
    mistakes = Mistakes()
    built = build_catalog(config(), mistakes)
    mistakes.raise_any()
    return built


def build_catalog(settings: Config, mistakes: Mistakes) -> Catalog:
    """The catalog without the tools that have a mistake."""
    in_file = Mistakes()
    loading.import_modules(settings.modules, in_file)
    all_modules_loaded = not in_file.lines
    tools: dict[str, Tool] = dict(python_tools)
    for name, table in settings.tools.items():
        if name in tools:
            in_file.add(f"tools.{name}: a Python tool has the same name")
        with in_file.noted():
            tools[name] = loading.configured_tool(name, table, section="tools", kinds=KINDS)
    for name, table in settings.sources.items():
        with in_file.noted():
            tools[PREFIX + name] = loading.configured_tool(
                name, table, section="sources", kinds=SOURCE_KINDS
            )
    if all_modules_loaded:  # or else any name may be that of a tool in the module that failed
        loading.check_references(tools, settings, in_file)
    built = Catalog(tools, _workflows(), loading.shared_limits(tools, in_file), settings)
    for tool in tools.values():
        tool.join(built)
    mistakes.add(*in_the_file(*in_file.lines))
    return built


def _workflows() -> dict[str, dict[str, Callable[..., Any]]]:
    workflows = {name: {versions.NONE: function} for name, function in python_workflows.items()}
    for name, functions in versioned_workflows.items():
        workflows[name] = workflows.get(name, {}) | versions.oldest_first(functions)
    return workflows
