"""The secrets that a deployment's tools and settings take from the environment."""

import os
from urllib.parse import unquote, urlsplit

from evidence.config import Config, in_the_file
from evidence.errors import ConfigError
from evidence.redaction import spellings
from evidence.tools.base import Tool
from evidence.tools.sources.base import Source


def check(tools: dict[str, Tool], settings: Config, only: list[str] | None) -> None:
    """Raise a ConfigError that names each secret that is missing or unusable."""
    problems = []
    for name, tool in tools.items():
        if only is not None and name not in only:
            continue
        if unset := _unset(_table_of(tool), tool.secret_variables()):
            problems += unset
        elif problem := tool.secret_problem():
            problems.append(f"{_table_of(tool)}.{problem}")
    if only is None:
        for key, variables in settings.secret_variables().items():
            problems += _unset(key, variables)
    if problems:
        raise ConfigError(*in_the_file(*problems))


def values(tools: dict[str, Tool], settings: Config) -> list[str]:
    """Each secret in all its spellings."""
    variables = ["NIXIE_SECRET_KEY", *settings.secret_env]
    for of_one_key in settings.secret_variables().values():
        variables += of_one_key
    if settings.sso:
        variables.append(settings.sso.client_secret_env)
    for tool in tools.values():
        variables += tool.secret_variables()
    secrets = [os.environ.get(variable, "") for variable in variables]
    for tool in tools.values():
        secrets += tool.encoded_secrets()
    for variable in ("DATABASE_URL", "NIXIE_BROKER_URL"):
        password = unquote(urlsplit(os.environ.get(variable, "")).password or "")
        # A development database is often called after its password, and so is much else.
        if len(password) > 8:
            secrets.append(password)
    return spellings(secrets)


def _table_of(tool: Tool) -> str:
    section = "sources" if isinstance(tool, Source) else "tools"
    return f"{section}.{tool.name}"


def _unset(place: str, variables: list[str]) -> list[str]:
    return [
        f"{place} needs the environment variable {variable}, which is not set"
        for variable in variables
        if not os.environ.get(variable)
    ]
