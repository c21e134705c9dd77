"""Makes tools of what nixie.toml says, and checks that they fit together."""

import sys
from importlib import import_module
from typing import Any

from django.utils.module_loading import import_string
from pydantic import ValidationError

from evidence.config import Config, config_path
from evidence.errors import ConfigError, Mistakes, each_problem
from evidence.tools.base import Limits, Tool
from evidence.tools.guarded import GuardedTool
from evidence.tools.waits import WAITS


def import_modules(modules: list[str], mistakes: Mistakes) -> None:
    """Import the user's modules, which declare Python tools and workflows as they load."""
    folder = str(config_path().resolve().parent)
    if modules and folder not in sys.path:
        sys.path.append(folder)
    for module in modules:
        try:
            import_module(module)
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            mistakes.add(f"modules: cannot import {module!r}: {cause}")


def configured_tool(
    name: str, table: dict[str, Any], *, section: str, kinds: dict[str, str]
) -> Tool:
    """The tool that one table describes. `kinds` has the path of the class of each kind."""
    options = {"provider": name, **table, "name": name}
    kind = str(options.pop("kind", ""))
    if kind not in kinds:
        raise ConfigError(f"{section}.{name}.kind: must be one of {', '.join(kinds)}, not {kind!r}")
    try:
        return import_string(kinds[kind]).model_validate(options)
    except ValidationError as error:
        raise ConfigError(*each_problem(error, section, name)) from None


def check_references(tools: dict[str, Tool], settings: Config, mistakes: Mistakes) -> None:
    """Note each setting that names a tool which is not there, or cannot serve."""

    def require(place: str, names: list[str]) -> None:
        for name in names:
            if name not in tools and name not in settings.tools:
                mistakes.add(f"{place}: there is no tool named {name!r}")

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
            mistakes.add(
                f"tools.{tool.name}.compensate_with: a guarded tool undoes only guarded tools"
            )
    for workflow, scope in settings.workflows.items():
        require(f"workflows.{workflow}.tools", scope.tools or [])


def shared_limits(tools: dict[str, Tool], mistakes: Mistakes) -> dict[str, Limits]:
    """A limit set on any one tool holds for its whole provider."""
    shared: dict[str, dict[str, Any]] = {}
    for tool in tools.values():
        limits = shared.setdefault(tool.provider, {})
        for key in tool.model_fields_set & Limits.model_fields.keys():
            value = getattr(tool, key)
            if key in limits and limits[key] != value:
                mistakes.add(
                    f"tools.{tool.name}.{key}: another tool of {tool.provider!r} sets another value"
                )
            limits[key] = value
    return {provider: Limits(**limits) for provider, limits in shared.items()}
