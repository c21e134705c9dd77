"""Reads and validates nixie.toml."""

import os
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evidence.errors import ConfigError, problems
from evidence.tools.base import Name, Seconds


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Engine(Section):
    lease: Seconds = 30
    abandon_after: Seconds = 3600  # how long an open run may stay idle
    code_timeout: Seconds = 600  # how long workflow code may take between two steps


class Scope(Section):
    tools: list[str]


class Approvals(Section):
    """Which plans need a second operator."""

    repeats: bool = False
    sensitive: bool = False
    larger_than: int | None = Field(None, ge=0)


class Config(Section):
    modules: list[str] = []
    secret_env: list[str] = []  # more variables whose values are masked
    engine: Engine = Engine()
    approvals: Approvals = Approvals()
    tools: dict[Name, dict[str, Any]] = {}  # each kind validates its own table
    workflows: dict[Name, Scope] = {}
    # The apps above validate these tables.
    sources: dict[Name, dict[str, Any]] = {}
    retention: dict[str, Any] = {}
    alerts: dict[str, Any] = {}
    mail: dict[str, Any] = {}


def config_path() -> Path:
    return Path(os.environ.get("NIXIE_CONFIG") or "nixie.toml")


@cache
def config() -> Config:
    path = config_path()
    if not os.environ.get("NIXIE_CONFIG") and not path.exists():
        return Config()
    try:
        return Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise ConfigError(f"{path}: {problems(error)}") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}") from None
